/* Hashing what VMMs wrote, and making nothing else of it. */

#include <sys/param.h>
#include <sys/stat.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sparse.h"
#include "base/util.h"
#include "pages.h"
#include "trouble.h"

#define STRIDE 64 /* pages */

_Static_assert(PAGE == BLOCK_SIZE, "a block of a layer is a page");

static struct memory {
	struct stat st;
	struct pages pages;
} memories[16];

static int
unreadable(void)
{
	return (trouble("cannot read its files: %s", strerror(errno)));
}

int
pages_read(int fd, uint64_t size, uint32_t first, size_t n, void *data)
{
	uint64_t at = (uint64_t)first * PAGE;
	size_t len = MIN(n * PAGE, size - at);

	memset((char *)data + len, 0, n * PAGE - len);
	return (read_at(fd, data, len, at) == -1 ? unreadable() : 0);
}

static int
hash_range(struct buf *list, int fd, uint64_t size, uint32_t first,
    uint32_t end, int is_pin)
{
	static char data[STRIDE][PAGE];
	struct page page;
	size_t n;

	for (; first < end; first += n) {
		n = MIN(STRIDE, end - first);
		if (pages_read(fd, size, first, n, data) == -1)
			return (-1);
		for (size_t i = 0; i < n; i++) {
			if (sparse_is_zero(data[i], PAGE))
				continue;
			page = (struct page){ seal_hash(data[i], PAGE),
				first + i };

			/* So a node that has the pins skips their chunks. */
			page.hash.bytes[0] ^= is_pin;
			buf_add(list, &page, sizeof(page));
		}
		if (list->len / sizeof(page) > PAGES_MAX)
			return (trouble("it is too large for the store"));
	}
	return (0);
}

static void
take_list(struct pages *p, struct buf *list)
{
	p->n = list->len / sizeof(*p->v);
	buf_add(list, &p->size, sizeof(p->size));
	p->digest = seal_hash(list->data, list->len);
	p->v = (struct page *)list->base;
}

static int
hash_file(struct pages *p, int fd, int is_pin)
{
	struct buf list = { 0 };
	uint64_t next = 0, first;
	off_t data, hole;
	int rv = 0;

	while (rv == 0 && (data = lseek(fd, next * PAGE, SEEK_DATA)) != -1 &&
	    (hole = lseek(fd, data, SEEK_HOLE)) != -1) {
		first = data / PAGE;
		next = howmany(hole, PAGE);
		rv = (uint64_t)hole > p->size ?
		    trouble("its files are changing") :
		    hash_range(&list, fd, p->size, first, next, is_pin);
	}
	if (rv == 0 && errno != ENXIO)
		rv = unreadable();
	if (rv == -1) {
		buf_free(&list);
		return (-1);
	}
	take_list(p, &list);
	return (0);
}

static int
damaged(void)
{
	return (trouble(
	    "cannot read one of its layers: %s", layer_strerror(errno)));
}

int
pages_load_stack(struct stack *stack)
{
	return (stack_load(stack) == -1 ? damaged() : 0);
}

int
pages_read_stack(struct stack *stack, uint32_t page, void *data)
{
	return (stack_read(stack, page, 1, data) == -1 ? damaged() : 0);
}

static int
hash_run(struct buf *list, struct stack *stack, enum cargo file, uint32_t first,
    size_t n, struct known *known)
{
	static char data[STRIDE][PAGE];
	const struct hash *hash;
	struct page page;
	int is_read = 0;

	for (size_t i = 0; i < n; i++) {
		hash = known != NULL ? known_page(known, file, first + i) :
				       NULL;
		if (hash == NULL && !is_read++ &&
		    stack_read(stack, first, n, *data) == -1)
			return (damaged());
		page = (struct page){ hash ? *hash : seal_hash(data[i], PAGE),
			first + i };
		buf_add(list, &page, sizeof(page));
	}
	if (list->len / sizeof(page) > PAGES_MAX)
		return (trouble("it is too large for the store"));
	return (0);
}

int
pages_hash_stack(struct pages *p, struct stack *stack, enum cargo file,
    size_t shared, struct known *known)
{
	struct buf list = { 0 };
	struct run run;

	*p = (struct pages){
		.size = stack->layers[stack->depth - 1].header->blocks * PAGE
	};
	if (p->size > COURIER_FILE_MAX)
		return (trouble("it is too large for the store"));
	for (uint64_t at = 0; at < p->size / PAGE; at += run.count) {
		run = stack_find(stack, at, p->size / PAGE - at);
		if (run.kind != RUN_DATA)
			continue;
		run.count = MIN(run.count, STRIDE);
		if (hash_run(&list, stack, file, at, run.count,
			run.layer < shared ? known : NULL) == -1) {
			buf_free(&list);
			return (-1);
		}
	}
	take_list(p, &list);
	return (0);
}

static struct pages
copy_of(struct pages p)
{
	p.v = memcpy(xcalloc(p.n + 1, sizeof(*p.v)), p.v, p.n * sizeof(*p.v));
	return (p);
}

static int
is_same_file(const struct stat *a, const struct stat *b)
{
	return (a->st_dev == b->st_dev && a->st_ino == b->st_ino &&
	    a->st_size == b->st_size &&
	    a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
	    a->st_mtim.tv_nsec == b->st_mtim.tv_nsec);
}

int
pages_hash(struct pages *p, int fd, int is_pin)
{
	static size_t oldest;
	struct memory *m;
	struct stat st;

	*p = (struct pages){ 0 };
	if (fstat(fd, &st) == -1)
		return (unreadable());
	if ((p->size = st.st_size) > COURIER_FILE_MAX)
		return (trouble("it is too large for the store"));
	for (m = memories; is_pin && m < memories + nitems(memories); m++)
		if (m->pages.v != NULL && is_same_file(&m->st, &st)) {
			*p = copy_of(m->pages);
			return (0);
		}
	if (hash_file(p, fd, is_pin) == -1)
		return (-1);
	if (is_pin) {
		m = &memories[oldest++ % nitems(memories)];
		free(m->pages.v);
		*m = (struct memory){ st, copy_of(*p) };
	}
	return (0);
}
