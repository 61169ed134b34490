import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * Loads two classes of one shape in turn, and has each unloaded, so that the other gets its memory and its place in the
 * code cache. Usage: Unloading MILLISECONDS
 */
public class Unloading extends ClassLoader {
  static long sum;

  public static void odd() {
    for (int i = 0; i < 2000; i++) sum = sum * 31 + (sum >>> 7);
  }

  public static void even() {
    for (int i = 0; i < 2000; i++) sum = sum * 33 + (sum >>> 7);
  }

  public static class Odd implements Runnable {
    public void run() {
      odd();
    }
  }

  public static class Even implements Runnable {
    public void run() {
      even();
    }
  }

  static void loadAndRun(String name) throws Exception {
    byte[] bytes = Files.readAllBytes(Paths.get(name + ".class"));
    Class<?> loaded = new Unloading().defineClass(name, bytes, 0, bytes.length);
    Runnable task = (Runnable) loaded.getConstructor().newInstance();
    for (int i = 0; i < 1500; i++) task.run();
  }

  public static void main(String[] arguments) throws Exception {
    ThreadMXBean threads = ManagementFactory.getThreadMXBean();
    long end = threads.getCurrentThreadCpuTime() + Long.parseLong(arguments[0]) * 1000000;
    for (int round = 0; threads.getCurrentThreadCpuTime() < end; round++) {
      loadAndRun(round % 2 == 0 ? "Unloading$Even" : "Unloading$Odd");
      System.gc();
    }
  }
}
