/** Stands still in C below compiled, inlined and interpreted methods, while jstack prints its stack. */
public class Known {
  static native void spin(boolean really);

  static native void relay(int how);

  static native void stand();

  static native int state();

  static native void letGo();

  static int sum;

  static void leaf(int how) {
    if (how % 64 == 0) pause(how);
    sum += how;
  }

  static void pause(int how) {
    if (how < 0) stand();
    else spin(false);
  }

  static void middle(int how) {
    leaf(how);
  }

  static void calledBack(int how) {
    middle(how);
  }

  static void hot() {
    for (int i = 0; i < 1_000_000; i++) sum = sum * 31 + i;
  }

  static void watch() {
    try {
      while (state() == 0) Thread.sleep(5);
      String jstack = System.getProperty("java.home").replaceAll("/jre$", "") + "/bin/jstack";
      new ProcessBuilder(jstack, new java.io.File("/proc/self").getCanonicalFile().getName()).inheritIO().start().waitFor();
    } catch (Exception error) {
      throw new IllegalStateException(error);
    } finally {
      letGo();
    }
  }

  public static void main(String[] arguments) {
    System.load(System.getProperty("user.dir") + "/native.so");
    for (int i = 0; i < 400; i++) hot();
    if (arguments.length == 0) return;
    for (int i = 0; i < 3_000_000; i++) calledBack(i);
    new Thread(Known::watch).start();
    relay(-64);
  }
}
