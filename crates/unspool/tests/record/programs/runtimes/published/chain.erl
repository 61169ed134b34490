%% outer calls middle, which calls leaf. None is a tail call.
-module(chain).
-export([main/0]).

leaf(0, Total) -> Total;
leaf(Count, Total) -> leaf(Count - 1, (Total * 31 + Count) rem 65521).

middle(Total) -> leaf(20000, Total) + 1.

outer(Total) -> middle(Total) + 1.

repeat(0, Total) -> Total;
repeat(Rounds, Total) -> repeat(Rounds - 1, outer(Total)).

main() -> repeat(8000, 1), halt().
