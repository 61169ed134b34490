import java.util.ArrayList;
import java.util.List;

/** Virtual threads that wait far down, so that the JVM leaves their outer frames on the heap when they go on. */
public class Virtual {
  static long sum;
  static Object kept;

  static void work() {
    long own = sum;
    for (int i = 0; i < 300_000; i++) own = own * 31 + (own >>> 7);
    sum = own;
  }

  static void innermost() throws InterruptedException {
    Thread.sleep(1);
    kept = new byte[1 << 16];
    work();
  }

  static void descend(int depth) throws InterruptedException {
    if (depth == 0) innermost();
    else descend(depth - 1);
    sum++;
  }

  static void task() {
    try {
      for (int i = 0; i < 150; i++) descend(200);
    } catch (InterruptedException fault) {
      throw new IllegalStateException(fault);
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    List<Thread> threads = new ArrayList<>();
    for (int i = 0; i < 8; i++) threads.add(Thread.startVirtualThread(Virtual::task));
    for (Thread thread : threads) thread.join();
  }
}
