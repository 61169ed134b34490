import java.lang.reflect.Proxy;

/** Makes, runs and drops about 100 classes a second, until it is stopped. */
public class Loading {
  static volatile long sum;

  public static void main(String[] arguments) throws InterruptedException {
    for (;;) {
      ClassLoader loader = new ClassLoader() {};
      Runnable task = (Runnable) Proxy.newProxyInstance(loader, new Class<?>[] {Runnable.class}, (proxy, method, rest) -> sum++);
      for (int i = 0; i < 20_000; i++) task.run();
      Thread.sleep(8);
    }
  }
}
