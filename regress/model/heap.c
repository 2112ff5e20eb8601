/*
 * The engine's memory.  Every block is on a list, so that a sequence can be
 * checked for leaks, and a crashed engine's blocks can be freed.
 */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define UNCHECKED __attribute__((no_sanitize("address")))

struct block {
	LIST_ENTRY(block) entry;
	uint64_t serial;
	size_t size;
	op_fn *note;
	int is_own;
	_Alignas(16) char data[];
};

/* From engine.ld. */
extern uintptr_t engine_data[], engine_data_end[];

static LIST_HEAD(, block) blocks; /* newest first */
static uint64_t serial, mark;
static uintptr_t *first_values;

WRAPPED(free);
WRAPPED(xcalloc);
WRAPPED(xreallocarray);
WRAPPED(xstrdup);
WRAPPED(xasprintf);

static struct block *
block_of(const void *p)
{
	return ((void *)((char *)p - offsetof(struct block, data)));
}

/* Small blocks are used again, for speed, but not under the sanitizer. */
#ifdef SANITIZE
#define CLASSES 1
#else
#define CLASSES 64
#endif
#define CLASS(size) (((size) + 15) / 16)
static struct block *spare[CLASSES];

static void
release(struct block *b)
{
	if (CLASS(b->size) >= CLASSES)
		__real_free(b);
	else {
		b->entry.le_next = spare[CLASS(b->size)];
		spare[CLASS(b->size)] = b;
	}
}

static void *
allocate(size_t size)
{
	struct block *b = CLASS(size) < CLASSES ? spare[CLASS(size)] : NULL;

	if (b != NULL)
		spare[CLASS(size)] = b->entry.le_next;
	else if ((b = malloc(sizeof(*b) +
		      (CLASS(size) < CLASSES ? CLASS(size) * 16 : size))) ==
	    NULL)
		abort();
	*b = (struct block){ .serial = ++serial, size };
	LIST_INSERT_HEAD(&blocks, b, entry);
	return (b->data);
}

void
__wrap_free(void *p)
{
	if (p == NULL)
		return;
	LIST_REMOVE(block_of(p), entry);
	release(block_of(p));
}

void *
__wrap_xcalloc(size_t n, size_t size)
{
	size *= n > 0 ? n : 1;
	return (memset(allocate(size), 0, size));
}

void *
__wrap_xreallocarray(void *old, size_t n, size_t size)
{
	void *p = allocate(size *= n > 0 ? n : 1);

	if (old != NULL)
		memcpy(p, old,
		    block_of(old)->size < size ? block_of(old)->size : size);
	__wrap_free(old);
	return (p);
}

char *
__wrap_xstrdup(const char *s)
{
	return (memcpy(allocate(strlen(s) + 1), s, strlen(s) + 1));
}

PRINTF_LIKE(1, 2)
char *
__wrap_xasprintf(const char *fmt, ...)
{
	char text[PEER_TEXT_MAX];
	va_list ap;

	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	return (__wrap_xstrdup(text));
}

void *
heap_own(size_t size)
{
	void *p = __wrap_xcalloc(1, size);

	block_of(p)->is_own = 1;
	return (p);
}

uint64_t
heap_serial(const void *p)
{
	return (block_of(p)->serial);
}

op_fn **
heap_note(void *p)
{
	return (&block_of(p)->note);
}

/* The sanitizer's gaps between variables are copied too. */
UNCHECKED static void
copy_data(uintptr_t *to, const uintptr_t *from)
{
	size_t n = engine_data_end - engine_data;

#ifdef SANITIZE
	while (n-- > 0)
		((volatile uintptr_t *)to)[n] = from[n];
#else
	memcpy(to, from, n * sizeof(*to));
#endif
}

/* The variables' present values become their first, and blocks so far stay. */
void
heap_start(void)
{
	static struct block *kept;

	if (first_values == NULL) {
		first_values = __real_xcalloc(
		    engine_data_end - engine_data, sizeof(*first_values));
		json_set_alloc_funcs(allocate, __wrap_free);
	}
	copy_data(first_values, engine_data);
	if (kept == NULL && (kept = LIST_FIRST(&blocks)) != NULL) {
		kept->entry.le_prev = &kept;
		LIST_INIT(&blocks);
	}
}

void
engine_reset(void)
{
	copy_data(engine_data, first_values);
}

void
heap_clear(void)
{
	struct block *b, *next;

	LIST_FOREACH_SAFE(b, &blocks, entry, next)
		release(b);
	LIST_INIT(&blocks);
}

void
heap_mark(void)
{
	mark = serial;
}

/* What one of the engine's variables points to is a timer or a buffer. */
UNCHECKED void
heap_check_leaks(void)
{
	struct block *b, *left[32];
	size_t n = 0;

	for (b = LIST_FIRST(&blocks); b != NULL && b->serial > mark;
	     b = LIST_NEXT(b, entry))
		if (!b->is_own && n < nitems(left))
			left[n++] = b;
	for (uintptr_t *p = engine_data; p < engine_data_end && n > 0; p++)
		for (size_t i = 0; *p != 0 && i < n; i++)
			if (*p == (uintptr_t)left[i]->data)
				left[i] = left[--n];
	CHECK(n == 0, "%zu blocks have leaked, one of %zu bytes", n,
	    left[0]->size);
}
