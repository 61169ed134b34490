// Varied queries on a shop's database, which SQLite keeps in memory. Usage: queries SECONDS
// Each is parsed and planned anew, and takes well under a millisecond, so that many fit in a turn.
#include "turns.h"

#include <sqlite3.h>

// Customers and products are numbered from 1 to this.
enum { KEYS = 2000 };

static const char SETUP[] =
    "CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT, region INTEGER, details TEXT);"
    "CREATE TABLE products(id INTEGER PRIMARY KEY, name TEXT, price REAL, parent INTEGER);"
    "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, product INTEGER, amount INTEGER, day TEXT);"
    "CREATE TABLE changes(product INTEGER PRIMARY KEY, count INTEGER);"
    "CREATE INDEX by_region ON customers(region, name);"
    "CREATE INDEX by_customer ON orders(customer, day);"
    "CREATE INDEX by_product ON orders(product);"
    "CREATE VIEW sales AS SELECT o.*, p.name, amount * price AS total FROM orders o JOIN products p ON p.id = product;"
    "CREATE TRIGGER count_changes AFTER UPDATE ON orders BEGIN"
    "  INSERT INTO changes VALUES(new.product, 1) ON CONFLICT DO UPDATE SET count = count + 1; END;"
    "CREATE TEMP TABLE numbers AS"
    "  WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000) SELECT i FROM n;"
    "INSERT INTO customers SELECT i, format('customer %x', i * 7919), i % 100,"
    "  json_object('age', 18 + i % 60, 'tags', json_array(i % 7, i % 11, i % 13)) FROM numbers WHERE i <= 2000;"
    "INSERT INTO products SELECT i, format('product %o', i * 31), 0.25 * (i % 400), i / 2 FROM numbers WHERE i <= 2000;"
    "INSERT INTO orders SELECT i, 1 + i * 7919 % 2000, 1 + i * i % 1999, 1 + i % 9,"
    "  date('2020-01-01', (i % 1461) || ' days') FROM numbers;"
    "ANALYZE;";

// ?1 is a key. The changes leave the tables as large as they were, so the work stays the same.
static const char *const QUERIES[] = {
    "SELECT * FROM customers WHERE id = ?1",
    "SELECT name, total FROM sales WHERE customer = ?1 ORDER BY total DESC LIMIT 5",
    "SELECT c.name, count(*), avg(amount) FROM customers c JOIN orders ON customer = c.id"
    "  WHERE region = ?1 % 100 GROUP BY c.name HAVING count(*) > 2 ORDER BY 3",
    "SELECT day, sum(total) OVER (ORDER BY day ROWS 3 PRECEDING), rank() OVER (ORDER BY total)"
    "  FROM sales WHERE customer = ?1",
    "WITH RECURSIVE up(id) AS (SELECT ?1 UNION SELECT parent FROM products JOIN up USING (id))"
    "  SELECT group_concat(name, ' < ') FROM products JOIN up USING (id)",
    "SELECT tag.value, max(details ->> 'age') FROM customers, json_each(details, '$.tags') tag"
    "  WHERE region = ?1 % 100 GROUP BY 1",
    "SELECT upper(replace(name, ' ', '_')) FROM products WHERE id BETWEEN ?1 AND ?1 + 200 AND name LIKE '%1_7%'",
    "SELECT strftime('%Y-%W', day), format('%,.2f', sum(total)) FROM sales WHERE customer IN (?1, ?1 + 1) GROUP BY 1",
    "SELECT product FROM orders WHERE customer = ?1 EXCEPT SELECT id FROM products p WHERE id < 100"
    "  AND EXISTS (SELECT 1 FROM orders WHERE product = p.id AND amount > 7)",
    "UPDATE orders SET amount = 1 + amount % 9 WHERE customer = ?1",
    "REPLACE INTO orders SELECT id, customer, product, amount, day FROM orders WHERE customer = ?1",
};

static sqlite3 *database;

static void expect(int status, int expected) {
  if (status != expected) {
    fprintf(stderr, "SQLite: %s\n", sqlite3_errmsg(database));
    exit(1);
  }
}

static void query(const char *text, int key) {
  sqlite3_stmt *statement;
  expect(sqlite3_prepare_v2(database, text, -1, &statement, NULL), SQLITE_OK);
  expect(sqlite3_bind_int(statement, 1, key), SQLITE_OK);
  int status;
  while ((status = sqlite3_step(statement)) == SQLITE_ROW)
    for (int column = 0; column < sqlite3_column_count(statement); column++)
      sqlite3_column_text(statement, column);
  expect(status, SQLITE_DONE);
  sqlite3_finalize(statement);
}

static inline __attribute__((always_inline)) void work(char **argv) {
  for (; now() < end; units++)
    query(QUERIES[units % (sizeof QUERIES / sizeof *QUERIES)], 1 + rand() % KEYS);
}

int main(int argc, char **argv) {
  if (argc < 2)
    return 2;
  expect(sqlite3_open(":memory:", &database), SQLITE_OK);
  expect(sqlite3_exec(database, SETUP, NULL, NULL, NULL), SQLITE_OK);
  work_for(atof(argv[1]), argv);
}
