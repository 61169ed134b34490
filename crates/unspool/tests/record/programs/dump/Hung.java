/** Has one thread blocked on a monitor, one parked and one busy, until its standard input ends. */
public class Hung {
  static final Object lock = new Object();
  static volatile long count;

  static void enter() {
    synchronized (lock) {
      count++;
    }
  }

  static void park() {
    while (true) java.util.concurrent.locks.LockSupport.park();
  }

  static void spin() {
    while (true) count++;
  }

  static Thread start(String name, Runnable work) {
    Thread thread = new Thread(work, name);
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  public static void main(String[] arguments) throws Exception {
    synchronized (lock) {
      Thread blocked = start("blocked-on-a-monitor", Hung::enter);
      Thread parked = start("parked", Hung::park);
      start("busy", Hung::spin);
      while (blocked.getState() != Thread.State.BLOCKED || parked.getState() != Thread.State.WAITING || count < 50_000_000)
        Thread.sleep(10);
      for (Thread thread : new Thread[] {blocked, parked}) {
        StringBuilder line = new StringBuilder(thread.getName());
        for (StackTraceElement frame : thread.getStackTrace())
          line.append(" " + frame.getMethodName() + ":" + Math.max(frame.getLineNumber(), 0));
        System.out.println(line);
      }
      System.out.println("ready");
      System.in.read();
    }
  }
}
