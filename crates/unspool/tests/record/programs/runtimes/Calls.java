import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.security.MessageDigest;
import java.util.zip.CRC32;
import javax.crypto.Cipher;
import javax.crypto.spec.SecretKeySpec;

/**
 * Makes short calls of every kind, so that most samples are where a frame is being made or left. Each method has one
 * caller, whose name is its own up to the last underscore. Usage: Calls MILLISECONDS
 */
public class Calls {
  interface Shape {
    int run_interface_size(int x);
  }

  abstract static class Base implements Shape {
    abstract int run_virtual_size(int x);
  }

  static class One extends Base {
    public int run_interface_size(int x) { return x + 1; }

    int run_virtual_size(int x) { return x ^ 1; }
  }

  static class Two extends Base {
    public int run_interface_size(int x) { return x + 2; }

    int run_virtual_size(int x) { return x ^ 2; }
  }

  static class Three extends Base {
    public int run_interface_size(int x) { return x + 3; }

    int run_virtual_size(int x) { return x ^ 3; }
  }

  static final Base[] SHAPES = {new One(), new Two(), new Three()};
  static final RuntimeException FAULT = new IllegalStateException();
  static final Object[] KEPT = new Object[1 << 16];
  static final byte[] BYTES = new byte[1024], COPY = new byte[1024];
  static MethodHandle handle;
  static MessageDigest sha256, sha512;
  static Cipher aes;
  static Object nothing;
  static long sum;

  static void run_interface(int i) { sum += ((Shape) SHAPES[i % 3]).run_interface_size(i); }

  static void run_virtual(int i) { sum += SHAPES[i % 3].run_virtual_size(i); }

  static long run_many_arguments_last(long a) { return a * 3; }

  static long run_many_arguments(long a, int b, long c, int d, long e, int f, long g, int h, long i, int j, double k) {
    return run_many_arguments_last(a + b + c + d + e) + f + g + h + i + j + (long) k;
  }

  static void run_many(int i) { sum += run_many_arguments(i, i, sum, i, 1, 2, 3, 4, 5, i, 0.5); }

  static synchronized void run_locked_inside() { sum++; }

  static synchronized void run_locked() { run_locked_inside(); }

  static void run_catching_relaying_throwing() { throw FAULT; }

  static void run_catching_relaying() {
    run_catching_relaying_throwing();
    sum = 0;
  }

  static void run_catching() {
    try {
      run_catching_relaying();
    } catch (IllegalStateException fault) {
      sum++;
    }
  }

  /** The JVM finds this null by a fault, in a signal handler. */
  static int run_faulting_null(Object object) { return object.getClass() == Calls.class ? 1 : 0; }

  static void run_faulting(int i) {
    try {
      sum += run_faulting_null(i % 1024 == 0 ? nothing : FAULT);
    } catch (NullPointerException fault) {
      sum++;
    }
  }

  static void run_storing(int i) {
    int place = i * 7919 & 0xffff;
    if (KEPT[place] != null) sum++;
    KEPT[place] = new int[i & 63];
  }

  static void run_copying(int i) { System.arraycopy(BYTES, i & 7, COPY, 0, 500); }

  static void run_computing(int i) { sum += (long) (Math.sin(i) + Math.pow(i, 1.3)); }

  static void run_native() { sum += Runtime.getRuntime().freeMemory() + System.nanoTime(); }

  static int run_handle_target(int i) { return i + 1; }

  static void run_handle(int i) throws Throwable { sum += (int) handle.invokeExact(i); }

  static void run_hashing() throws Exception {
    CRC32 crc = new CRC32();
    crc.update(BYTES);
    sum += sha256.digest(BYTES)[0] + sha512.digest(BYTES)[0] + aes.doFinal(BYTES)[0] + crc.getValue();
  }

  static void run() throws Throwable {
    for (int i = 0; i < 2048; i++) {
      run_interface(i);
      run_virtual(i);
      run_many(i);
      run_locked();
      run_faulting(i);
      run_storing(i);
      run_copying(i);
      run_handle(i);
      if (i % 8 == 0) run_computing(i);
      if (i % 16 == 0) run_native();
      if (i % 32 == 0) run_catching();
    }
    run_hashing();
  }

  public static void main(String[] arguments) throws Throwable {
    MethodType type = MethodType.methodType(int.class, int.class);
    handle = MethodHandles.lookup().findStatic(Calls.class, "run_handle_target", type);
    sha256 = MessageDigest.getInstance("SHA-256");
    sha512 = MessageDigest.getInstance("SHA-512");
    aes = Cipher.getInstance("AES/ECB/NoPadding");
    aes.init(Cipher.ENCRYPT_MODE, new SecretKeySpec(new byte[16], "AES"));
    if (System.getenv("GATE") != null) {
      for (int i = 0; i < 50; i++) run();
      System.err.println("ready");
      System.in.read();
    }
    Thread.currentThread().setName("a thread with a name that is long, and \u00e9\u4e00");
    ThreadMXBean threads = ManagementFactory.getThreadMXBean();
    long end = threads.getCurrentThreadCpuTime() + Long.parseLong(arguments[0]) * 1000000;
    while (threads.getCurrentThreadCpuTime() < end) run();
  }
}
