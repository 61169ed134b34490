/** Spins below a chain of 40 compiled frames, until it is stopped. Run it with -XX:-Inline. */
public class Chain {
  static volatile long sum;

  static int link1(int rounds) {
    for (int i = 0; i < rounds; i++) sum++;
    return 0;
  }

  static int link2(int rounds) { return link1(rounds) + 1; }
  static int link3(int rounds) { return link2(rounds) + 1; }
  static int link4(int rounds) { return link3(rounds) + 1; }
  static int link5(int rounds) { return link4(rounds) + 1; }
  static int link6(int rounds) { return link5(rounds) + 1; }
  static int link7(int rounds) { return link6(rounds) + 1; }
  static int link8(int rounds) { return link7(rounds) + 1; }
  static int link9(int rounds) { return link8(rounds) + 1; }
  static int link10(int rounds) { return link9(rounds) + 1; }
  static int link11(int rounds) { return link10(rounds) + 1; }
  static int link12(int rounds) { return link11(rounds) + 1; }
  static int link13(int rounds) { return link12(rounds) + 1; }
  static int link14(int rounds) { return link13(rounds) + 1; }
  static int link15(int rounds) { return link14(rounds) + 1; }
  static int link16(int rounds) { return link15(rounds) + 1; }
  static int link17(int rounds) { return link16(rounds) + 1; }
  static int link18(int rounds) { return link17(rounds) + 1; }
  static int link19(int rounds) { return link18(rounds) + 1; }
  static int link20(int rounds) { return link19(rounds) + 1; }
  static int link21(int rounds) { return link20(rounds) + 1; }
  static int link22(int rounds) { return link21(rounds) + 1; }
  static int link23(int rounds) { return link22(rounds) + 1; }
  static int link24(int rounds) { return link23(rounds) + 1; }
  static int link25(int rounds) { return link24(rounds) + 1; }
  static int link26(int rounds) { return link25(rounds) + 1; }
  static int link27(int rounds) { return link26(rounds) + 1; }
  static int link28(int rounds) { return link27(rounds) + 1; }
  static int link29(int rounds) { return link28(rounds) + 1; }
  static int link30(int rounds) { return link29(rounds) + 1; }
  static int link31(int rounds) { return link30(rounds) + 1; }
  static int link32(int rounds) { return link31(rounds) + 1; }
  static int link33(int rounds) { return link32(rounds) + 1; }
  static int link34(int rounds) { return link33(rounds) + 1; }
  static int link35(int rounds) { return link34(rounds) + 1; }
  static int link36(int rounds) { return link35(rounds) + 1; }
  static int link37(int rounds) { return link36(rounds) + 1; }
  static int link38(int rounds) { return link37(rounds) + 1; }
  static int link39(int rounds) { return link38(rounds) + 1; }

  public static void main(String[] arguments) {
    for (int i = 0; i < 100_000; i++) link39(2);
    for (;;) link39(20_000);
  }
}
