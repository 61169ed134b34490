import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Exceptions pass through relaying() into catching(). All that the JVM does for them happens below that. */
public class Thrower {
  static final RuntimeException[] FAULTS = {new ArithmeticException(), new ClassCastException()};
  /** With 0, the JVM itself throws, for which it deoptimises the method. */
  static int divisor = Integer.getInteger("divisor", 1);

  static int caught;
  static double sum;

  static void throwing(int round) {
    throw FAULTS[round / divisor & 1];
  }

  static void relaying(int round) {
    throwing(round);
    caught = 0;
  }

  static void catching(int round) {
    try {
      relaying(round);
    } catch (ArithmeticException fault) {
      caught += 1;
    } catch (ClassCastException fault) {
      caught += 2;
    }
  }

  /** Calls a stub that has a frame of its own, while a register still has the address of the last exception. */
  static void computing(int round) {
    sum += Math.sin(round) + Math.pow(round, 1.3);
  }

  /** Its name has characters of two, three and four bytes. The JVM writes the last as two surrogates. */
  static void r\u00e9p\u4e00\ud835\udc9c() {
    for (int round = 0; round < 5000; round++) {
      catching(round);
      computing(round);
    }
  }

  public static void main(String[] arguments) {
    ThreadMXBean threads = ManagementFactory.getThreadMXBean();
    long end = threads.getCurrentThreadCpuTime() + 400_000_000;
    while (threads.getCurrentThreadCpuTime() < end) r\u00e9p\u4e00\ud835\udc9c();
  }
}
