// SPDX-License-Identifier: MIT
/*
 * C++ that the compiler inlines many levels deep, while the model counts the instructions. The test
 * that runs it builds it, with each compiler and kind of debug information.
 */
#include <algorithm>
#include <sys/wait.h>
#include <unistd.h>

#include "rig/model/control.h"

#define INLINE	 inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))

static volatile unsigned int sink;

namespace shapes
{
NOINLINE void mark(unsigned int value)
{
	sink = value;
}

template <int sides> struct Polygon {
	INLINE void draw(unsigned int size)
	{
		mark(size * sides);
		sink = sink + 1;
	}
};

INLINE void draw_both(unsigned int size)
{
	Polygon<3>().draw(size);
	Polygon<4>().draw(size);
}

NOINLINE void descend(unsigned int depth);

INLINE void step(unsigned int depth)
{
	if (depth)
		descend(depth - 1);
	else
		draw_both(sink);
	sink = sink + 1;
}

NOINLINE void descend(unsigned int depth)
{
	step(depth);
}

NOINLINE void sort(unsigned int seed)
{
	unsigned int values[200];

	std::generate(values, values + 200, [&] { return seed = seed * 1103515245 + 12345; });
	std::sort(values, values + 200, [](auto a, auto b) { return a % 1000 < b % 1000; });
	sink = values[7];
}

NOINLINE void spawn()
{
	if (!fork()) {
		mark(sink);
		_exit(0);
	}
	wait(nullptr);
}

INLINE void in_child()
{
	spawn();
	sink = sink + 1;
}

NOINLINE void work()
{
	for (unsigned int round = 0; round < 10; round++) {
		draw_both(round);
		descend(2);
		sort(round);
	}
}
} // namespace shapes

int main()
{
	ptm_request(PTM_COUNT_START, 0, 0);
	shapes::work();
	ptm_request(PTM_COUNT_STOP, 0, 0);
	shapes::in_child();
	shapes::descend(sink % 1 + 700);
	return 0;
}
