// Outer calls Middle, which calls Leaf.
using System.Runtime.CompilerServices;

static class Chain
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Leaf(long total)
    {
        for (int count = 0; count < 20000; count++) total = (total * 31 + count) % 65521;
        return total;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Middle(long total) => Leaf(total) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Outer(long total) => Middle(total) + 1;

    static void Main()
    {
        long total = 1;
        for (int round = 0; round < 10000; round++) total = Outer(total);
    }
}
