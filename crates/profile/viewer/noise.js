/* global changeOf */
/* exported Noise */
"use strict";

/** Tells a change from what two runs of one program would show. `src/compare/cost.rs` has the reasons. */
class Noise {
  #data;
  #whole;

  /**
   * @param {NoiseData} data
   * @param {number} whole The sum of both sides' totals.
   */
  constructor(data, whole) {
    this.#data = data;
    this.#whole = whole;
  }

  /**
   * A cost's change, or 0 if that is within noise.
   * @param {Cost} cost
   */
  clearChange(cost) {
    const { falseAlarms, runToRun, totalVariance } = this.#data;
    const share = (cost.before + cost.after) / this.#whole;
    const sampling = share > 1 - 1e-9 ? totalVariance : cost.variance;
    const variance = sampling + runToRun ** 2 * (cost.before ** 2 + cost.after ** 2);
    let z = 3;
    for (let round = 0; round < 4; round++) {
      z = Math.sqrt(-2 * Math.log(falseAlarms * share * z * Math.sqrt(2 * Math.PI)));
    }
    const change = changeOf(cost);
    return Math.abs(change) > z * Math.sqrt(variance) ? change : 0;
  }
}
