// Spends its time in a lambda that the JVM makes a hidden class for.
object Lambdas {
  var sum = 0

  def repeatedly(action: Int => Unit): Unit = {
    var i = 0
    while (i < 20000) {
      action(i)
      i += 1
    }
  }

  def main(arguments: Array[String]): Unit = repeatedly { round =>
    var i = 0
    while (i < 20000) {
      sum = sum * 31 + i + round
      i += 1
    }
  }
}
