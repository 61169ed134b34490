/** Spends its time in one compiled method. */
public class Hot {
  static long hot(int count) {
    long sum = 0;
    for (int i = 0; i < count; i++) sum = (sum * 31 + i) % 1000003;
    return sum;
  }

  public static void main(String[] arguments) {
    long sum = 0;
    for (int i = 0; i < 12; i++) sum += hot(5_000_000);
    System.out.println(sum);
  }
}
