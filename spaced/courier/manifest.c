/* Manifests.  One that is parsed is authentic, but another node wrote it. */

#include <sys/param.h>

#include <bsd/string.h>
#include <stdlib.h>

#include "base/util.h"
#include "manifest.h"

/* They are stored as they lie in memory. */
_Static_assert(CARGO_FILES == 16 &&
	sizeof(((struct manifest *)0)->head) == 472 &&
	sizeof(struct chunk) == 20 && sizeof(struct extent) == 16 &&
	BYTE_ORDER == LITTLE_ENDIAN,
    "this would be a new format");

int
has_shape(const char *text, const char *shape)
{
	for (; *shape != '\0'; text++, shape++)
		if (*shape != 'x' ?
			*text != *shape :
			*text == '\0' || !strchr("0123456789abcdef", *text))
			return (0);
	return (*text == '\0');
}

void
claim_snapshot(const char *claim, char id[ID_SIZE])
{
	strlcpy(id, claim + CLAIM_SNAPSHOT, sizeof(ID_SHAPE));
}

void
manifest_encode(const struct manifest *m, struct buf *out)
{
	buf_add(out, &m->head, sizeof(m->head));
	buf_add(out, m->chunks, m->head.nchunks * sizeof(*m->chunks));
	buf_add(out, m->extents, m->head.nextents * sizeof(*m->extents));
	buf_add(out, m->record, m->head.record_len);
}

/* A copy of the next n items, or NULL if there are fewer. */
static void *
take(const char **p, size_t *left, uint64_t n, size_t size)
{
	void *copy;

	if (n > *left / size)
		return (NULL);
	copy = memcpy(xcalloc(n + 1, size), *p, n * size);
	*p += n * size;
	*left -= n * size;
	return (copy);
}

static int
is_sound(const struct manifest *m)
{
	uint64_t file = 0, end = 0;
	const struct extent *e;

	for (size_t i = 0; i < CARGO_FILES; i++)
		if (m->head.sizes[i] > COURIER_FILE_MAX)
			return (0);
	for (size_t i = 0; i < m->head.nchunks; i++)
		if (m->chunks[i].pages < 1 || m->chunks[i].pages > CHUNK_PAGES)
			return (0);
	for (e = m->extents; e < m->extents + m->head.nextents; e++) {
		if (e->file < file || (e->file == file && e->page < end))
			return (0);
		file = e->file;
		end = (uint64_t)e->page + e->count;
		if (file >= CARGO_FILES || e->count == 0 ||
		    end > howmany(m->head.sizes[file], PAGE) ||
		    e->chunk >= m->head.nchunks ||
		    (uint32_t)e->slot + e->count > m->chunks[e->chunk].pages)
			return (0);
	}
	return (has_shape(m->head.claim, CLAIM_SHAPE) &&
	    m->head.record_len <= COURIER_RECORD_MAX);
}

int
manifest_parse(struct manifest *m, const void *data, size_t len)
{
	const char *p;

	*m = (struct manifest){ 0 };
	if (len < sizeof(m->head))
		return (-1);
	memcpy(&m->head, data, sizeof(m->head));
	p = (const char *)data + sizeof(m->head);
	len -= sizeof(m->head);
	m->chunks = take(&p, &len, m->head.nchunks, sizeof(*m->chunks));
	m->extents = take(&p, &len, m->head.nextents, sizeof(*m->extents));
	m->record = take(&p, &len, m->head.record_len, 1);
	if (m->chunks != NULL && m->extents != NULL && m->record != NULL &&
	    len == 0 && is_sound(m))
		return (0);
	manifest_free(m);
	return (-1);
}

void
manifest_free(struct manifest *m)
{
	free(m->chunks);
	free(m->extents);
	free(m->record);
	*m = (struct manifest){ 0 };
}
