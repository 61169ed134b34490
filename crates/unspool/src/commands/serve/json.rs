//! The answers of the routes under `/api`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};
use unspool_profile::{Comparison, Measure, Profile};
use unspool_store::Reader;

use super::parameters::{Parameters, Result};

pub(super) fn functions(profile: &Profile, limit: usize) -> Value {
    let mut functions = Vec::new();
    for hot in profile.hottest(limit) {
        let (file, line) = hot.line.unzip();
        functions.push(json!({
            "name": hot.name,
            "kernel": hot.kernel,
            "self": hot.self_count,
            "total": hot.total_count,
            "file": file,
            "line": line,
        }));
    }
    json!({
        "total": profile.total(),
        "lost": profile.lost,
        "seconds": profile.duration.as_secs_f64(),
        "period_seconds": profile.period.as_secs_f64(),
        "functions": functions,
    })
}

pub(super) fn changes(comparison: &Comparison, limit: usize) -> Value {
    let mut changes: Vec<_> = comparison.changes.iter().collect();
    changes.retain(|change| change.before + change.after > 0.0);
    changes.sort_by(|a, b| b.growth().abs().total_cmp(&a.growth().abs()));
    let mut functions = Vec::new();
    for change in changes.into_iter().take(limit) {
        functions.push(json!({
            "name": change.name,
            "kernel": change.kernel,
            "before": change.before,
            "after": change.after,
        }));
    }
    json!({
        "before": comparison.earlier_total,
        "after": comparison.profile.total(),
        "functions": functions,
    })
}

pub(super) fn span(store: &Reader) -> Result<Value> {
    Ok(match store.span()? {
        Some(span) => json!({ "start": unix_seconds(span.start), "end": unix_seconds(span.end) }),
        None => json!({ "start": null, "end": null }),
    })
}

pub(super) fn measures(store: &Reader) -> Result<Value> {
    let describe = |measure: Measure| json!({ "name": measure.name, "unit": measure.unit, "is_level": measure.is_level() });
    Ok(store.measures()?.into_iter().map(describe).collect())
}

pub(super) fn labels(store: &Reader, given: &Parameters) -> Result<Value> {
    let limit = given.limit()?;
    let mut labels = Map::new();
    let query = given.query()?;
    let key = if query.measure.is_samples() {
        "seconds"
    } else {
        "amount"
    };
    for (name, values) in store.labels(&query)? {
        let busiest = values.into_iter().take(limit);
        let busiest = busiest.map(|share| json!({ "value": share.value, key: share.amount }));
        labels.insert(name, busiest.collect());
    }
    Ok(labels.into())
}

pub(super) fn series(store: &Reader, given: &Parameters) -> Result<Value> {
    let by = given.last("by").unwrap_or("executable");
    let steps = given.number("steps", 360, 10_000)?;
    let query = given.query()?;
    let limit = given.number("limit", 8, 100)? as usize;
    let series = store.series(&query, by, steps, limit)?;
    let key = if query.measure.is_samples() {
        "seconds"
    } else {
        "amounts"
    };
    let mut values = Vec::new();
    for row in &series.rows {
        values.push(json!({ "value": row.value, key: row.amounts }));
    }
    Ok(json!({
        "start": unix_seconds(series.start),
        "step": series.step.as_secs_f64(),
        "covered": series.covered,
        "values": values,
    }))
}

fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs_f64()
}
