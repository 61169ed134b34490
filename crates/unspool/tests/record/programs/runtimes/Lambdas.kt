// Spends its time in a lambda that the JVM makes a hidden class for.
var sum = 0

fun repeatedly(action: (Int) -> Unit) {
  for (i in 0 until 20000) action(i)
}

fun main() {
  repeatedly { for (i in 0 until 20000) sum = sum * 31 + i + it }
}
