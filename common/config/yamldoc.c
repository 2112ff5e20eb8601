/*
 * From libyaml's events to a tree.  Runs as root and in confined processes, on
 * text that the administrator wrote: trusted in intent, but not in form.
 */

#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <yaml.h>

#include "base/buf.h"
#include "base/text.h"
#include "base/util.h"
#include "config/yamldoc.h"

/* What the tree would weigh if every alias were written out. */
#define WEIGHT_MAX  (16 * MIB)
#define NODE_WEIGHT 64

#define CORE_TAG "tag:yaml.org,2002:"

struct ydoc {
	char *path;
	struct ynode root;
	struct buf blocks; /* pointers to all that the tree is made of */
	char error[YDOC_ERROR_SIZE];
};

struct anchor {
	const char *name; /* first, for compare_names() */
	struct ynode node;
	size_t weight;
	int height;
};

struct builder {
	struct ydoc *doc;
	const unsigned char *text;
	size_t len;
	yaml_parser_t parser;
	yaml_event_t event;
	void *anchors; /* a tsearch(3) tree */
	size_t weight;
	int deepest; /* within the node being built */
};

static int build(struct builder *, struct ynode *, int);

void
ydoc_fail(struct ydoc *doc, const struct ynode *node, const char *fmt, ...)
{
	char reason[YDOC_ERROR_SIZE / 2], raw[YDOC_ERROR_SIZE];
	const char *key = node != NULL ? node->key : NULL;
	va_list ap;

	if (doc->error[0] != '\0')
		return;
	va_start(ap, fmt);
	vsnprintf(reason, sizeof(reason), fmt, ap);
	va_end(ap);
	snprintf(raw, sizeof(raw), "%.400s:%d: %.64s%s%s", doc->path,
	    node != NULL ? node->line : 1, key != NULL ? key : "",
	    key != NULL ? ": " : "", reason);
	text_escape(doc->error, sizeof(doc->error), raw, strlen(raw), 0);
}

#define FAIL_AT(b, at, ...) \
	(ydoc_fail((b)->doc, &(struct ynode){ .line = (at) }, __VA_ARGS__), -1)

static int
line_of(const yaml_mark_t *mark)
{
	return ((int)mark->line + 1);
}

/* A copy, followed by a NUL, that lasts as long as the document. */
static void *
keep(struct ydoc *doc, const void *data, size_t len)
{
	void *copy = xcalloc(1, len + 1);

	if (len > 0)
		memcpy(copy, data, len);
	buf_add(&doc->blocks, &copy, sizeof(copy));
	return (copy);
}

static int
compare_names(const void *a, const void *b)
{
	return (strcmp(*(const char *const *)a, *(const char *const *)b));
}

static int
compare_keys(const void *a, const void *b)
{
	return (strcmp(
	    ((const struct ynode *)a)->key, ((const struct ynode *)b)->key));
}

/* The tree's slot for item, which holds its equal if that came first. */
static const void **
intern(void **tree, const void *item, __compar_fn_t compare)
{
	const void **slot;

	if ((slot = tsearch(item, tree, compare)) == NULL)
		fatalx("out of memory");
	return (slot);
}

static void
leave_alone(void *item UNUSED)
{
}

/* For a bad character libyaml gives only an offset. */
static int
line_at_offset(const struct builder *b, size_t offset)
{
	yaml_encoding_t encoding = b->parser.encoding;
	size_t width = encoding == YAML_UTF8_ENCODING ? 1 : 2;
	unsigned int c, last = 0;
	int line = 1;

	for (size_t i = 0; i + width <= offset && i + width <= b->len;
	     i += width, last = c) {
		c = b->text[i];
		if (encoding == YAML_UTF16LE_ENCODING)
			c |= b->text[i + 1] << 8;
		else if (encoding == YAML_UTF16BE_ENCODING)
			c = c << 8 | b->text[i + 1];
		line += c == '\r' || (c == '\n' && last != '\r');
	}
	return (line);
}

static int
fail_syntax(struct builder *b)
{
	const yaml_parser_t *p = &b->parser;
	int line = line_of(&p->problem_mark), from = line_of(&p->context_mark);
	int last = line_at_offset(b, b->len - 1);

	if (p->problem == NULL)
		fatalx("out of memory");
	if (p->error == YAML_READER_ERROR)
		return (FAIL_AT(b, line_at_offset(b, p->problem_offset),
		    "%s; save the file as plain UTF-8 text", p->problem));
	if (line > last)
		line = last;
	if (strstr(p->problem, "cannot start any token") != NULL)
		return (FAIL_AT(b, line,
		    "a tab, or a value that begins with @, %% or `; "
		    "indent with spaces, and quote such values"));
	if (strstr(p->problem, "mapping values are not allowed") != NULL)
		return (FAIL_AT(b, line,
		    "unexpected \":\"; check the indentation and the line "
		    "before, or quote the value"));
	if (strstr(p->problem, "could not find expected ':'") != NULL)
		return (FAIL_AT(b, from,
		    "expected \"key: value\", with a space after the colon"));
	if (p->context == NULL)
		return (FAIL_AT(b, line, "%s", p->problem));
	return (FAIL_AT(b, line, "%s %s that begins on line %d", p->problem,
	    p->context, from));
}

static int
fail_depth(struct builder *b, int line)
{
	return (FAIL_AT(
	    b, line, "nested more than %d levels deep", YDOC_DEPTH_MAX));
}

static void
open_parser(const struct builder *b, yaml_parser_t *parser)
{
	if (!yaml_parser_initialize(parser))
		fatalx("out of memory");
	yaml_parser_set_input_string(parser, b->text, b->len);
}

/* Text copied from a web page has these, and to YAML they are letters. */
static int
has_no_break_space(const yaml_token_t *token)
{
	return (token->type == YAML_SCALAR_TOKEN &&
	    token->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
	    strstr((const char *)token->data.scalar.value, "\xc2\xa0") != NULL);
}

/*
 * libyaml takes quadratic time over %TAG directives, before it gives any event,
 * and over open brackets.  So look at the tokens first, and stop early.  Syntax
 * errors are left to the parser.
 */
static int
screen_tokens(struct builder *b)
{
	yaml_parser_t scanner;
	yaml_token_t token;
	yaml_token_type_t type = YAML_STREAM_START_TOKEN;
	int brackets = 0, line, rv = 0;

	open_parser(b, &scanner);
	while (rv == 0 && type != YAML_STREAM_END_TOKEN &&
	    yaml_parser_scan(&scanner, &token)) {
		type = token.type;
		line = line_of(&token.start_mark);
		if (has_no_break_space(&token))
			rv = FAIL_AT(b, line,
			    "a no-break space (U+00A0); "
			    "type a plain space, or quote the text");
		yaml_token_delete(&token);
		if (type == YAML_TAG_DIRECTIVE_TOKEN)
			rv = FAIL_AT(b, line, "%%TAG is not supported");
		else if (type == YAML_FLOW_SEQUENCE_START_TOKEN ||
		    type == YAML_FLOW_MAPPING_START_TOKEN)
			brackets++;
		else if (type == YAML_FLOW_SEQUENCE_END_TOKEN ||
		    type == YAML_FLOW_MAPPING_END_TOKEN)
			brackets -= brackets > 0;
		if (brackets > YDOC_DEPTH_MAX)
			rv = fail_depth(b, line);
	}
	yaml_parser_delete(&scanner);
	return (rv);
}

static int
next_event(struct builder *b)
{
	yaml_event_delete(&b->event);
	return (yaml_parser_parse(&b->parser, &b->event) ? 0 : fail_syntax(b));
}

static int
charge(struct builder *b, int line, size_t weight, int depth)
{
	if (depth > YDOC_DEPTH_MAX)
		return (fail_depth(b, line));
	if (depth > b->deepest)
		b->deepest = depth;
	if ((b->weight += weight) > WEIGHT_MAX)
		return (FAIL_AT(b, line,
		    "too many values, counting what aliases stand for"));
	return (0);
}

/* An unquoted value that begins with "!" would otherwise lose its first word.
 */
static int
check_tag(struct builder *b, int line, const char *tag)
{
	static const char *const core[] = { "str", "int", "float", "bool",
		"null", "seq", "map", "merge" };
	size_t len = strlen(CORE_TAG);

	if (tag == NULL)
		return (0);
	for (size_t i = 0; i < nitems(core); i++)
		if (strncmp(tag, CORE_TAG, len) == 0 &&
		    strcmp(tag + len, core[i]) == 0)
			return (0);
	return (FAIL_AT(b, line,
	    "unknown tag \"%.64s\"; quote a value that begins with \"!\"",
	    tag));
}

static int
build_scalar(struct builder *b, struct ynode *node)
{
	static const char *const nulls[] = { "", "~", "null", "Null", "NULL" };
	const char *tag = (const char *)b->event.data.scalar.tag;
	size_t len = b->event.data.scalar.length;

	node->kind = YNODE_SCALAR;
	node->text = keep(b->doc, b->event.data.scalar.value, len);
	if (strlen(node->text) != len)
		return (FAIL_AT(b, node->line, "a value cannot hold a NUL"));
	for (size_t i = 0; i < nitems(nulls); i++)
		if (b->event.data.scalar.plain_implicit &&
		    strcmp(node->text, nulls[i]) == 0)
			node->kind = YNODE_EMPTY;
	if (tag != NULL && strcmp(tag, CORE_TAG "null") == 0)
		node->kind = YNODE_EMPTY;
	return (charge(b, node->line, len, 0));
}

static int
build_alias(struct builder *b, struct ynode *node, int depth)
{
	const char *name = (const char *)b->event.data.alias.anchor;
	struct anchor **found = tfind(&name, &b->anchors, compare_names);
	int line = node->line;

	if (found == NULL)
		return (FAIL_AT(b, line,
		    "no anchor &%.64s ends before this alias; define it "
		    "first, or quote a value that begins with \"*\"",
		    name));
	*node = (*found)->node;
	node->line = line;
	return (charge(b, line, (*found)->weight, depth + (*found)->height));
}

static void
set_items(struct builder *b, struct ynode *node, struct buf *items)
{
	node->items = keep(b->doc, items->data, items->len);
	node->nitems = items->len / sizeof(*node);
	buf_free(items);
}

static int
build_list(struct builder *b, struct ynode *node, int depth)
{
	struct buf items = { 0 };
	struct ynode item;
	int rv;

	node->kind = YNODE_LIST;
	while ((rv = next_event(b)) == 0 &&
	    b->event.type != YAML_SEQUENCE_END_EVENT &&
	    (rv = build(b, &item, depth + 1)) == 0)
		buf_add(&items, &item, sizeof(item));
	set_items(b, node, &items);
	return (rv);
}

/* Add to items the entries under "<<" whose keys are not yet in seen. */
static int
merge(
    struct builder *b, const struct ynode *from, void **seen, struct buf *items)
{
	const struct ynode *maps = from->kind == YNODE_LIST ? from->items :
							      from;
	size_t nmaps = from->kind == YNODE_LIST ? from->nitems : 1;
	const struct ynode *entry;

	for (const struct ynode *map = maps; map < maps + nmaps; map++) {
		if (map->kind != YNODE_MAP && map->kind != YNODE_EMPTY)
			return (FAIL_AT(b, from->line,
			    "\"<<\" takes a mapping or a list of them, "
			    "as in \"<<: *name\""));
		if (charge(b, from->line, map->nitems * NODE_WEIGHT, 0) == -1)
			return (-1);
		for (size_t i = 0; i < map->nitems; i++) {
			entry = &map->items[i];
			if (tfind(entry, seen, compare_keys) != NULL)
				continue;
			intern(seen, entry, compare_keys);
			buf_add(items, entry, sizeof(*entry));
		}
	}
	return (0);
}

/* Refuse duplicate keys, and put what "<<" brings in its place. */
static int
resolve_map(struct builder *b, struct ynode *map)
{
	const struct ynode *entry, *first, *end = map->items + map->nitems;
	struct buf items = { 0 };
	void *seen = NULL;
	int merges = 0, rv = 0;

	for (entry = map->items; rv == 0 && entry < end; entry++) {
		if (strcmp(entry->key, "<<") == 0)
			merges++;
		if ((first = *intern(&seen, entry, compare_keys)) != entry)
			rv = FAIL_AT(b, entry->line,
			    "duplicate key \"%.64s\", first given on line %d",
			    entry->key, first->line);
	}
	if (rv == 0 && merges > 0) {
		for (entry = map->items; rv == 0 && entry < end; entry++)
			if (strcmp(entry->key, "<<") == 0)
				rv = merge(b, entry, &seen, &items);
			else
				buf_add(&items, entry, sizeof(*entry));
		set_items(b, map, &items);
	}
	tdestroy(seen, leave_alone);
	return (rv);
}

static int
build_entry(struct builder *b, struct ynode *entry, int depth)
{
	struct ynode key;

	if (build(b, &key, depth) == -1)
		return (-1);
	if (key.kind == YNODE_LIST || key.kind == YNODE_MAP)
		return (FAIL_AT(b, key.line,
		    "a key must be plain text; quote brackets and braces"));
	if (next_event(b) == -1 || build(b, entry, depth) == -1)
		return (-1);
	entry->key = key.text;
	entry->line = key.line;
	return (0);
}

static int
build_map(struct builder *b, struct ynode *node, int depth)
{
	struct buf items = { 0 };
	struct ynode entry;
	int rv;

	node->kind = YNODE_MAP;
	while ((rv = next_event(b)) == 0 &&
	    b->event.type != YAML_MAPPING_END_EVENT &&
	    (rv = build_entry(b, &entry, depth + 1)) == 0)
		buf_add(&items, &entry, sizeof(entry));
	set_items(b, node, &items);
	return (rv == 0 ? resolve_map(b, node) : -1);
}

/* Build the node that the current event opens. */
static int
build(struct builder *b, struct ynode *node, int depth)
{
	const yaml_event_t *e = &b->event;
	size_t weight_before = b->weight;
	int deepest_before = b->deepest, rv;
	struct anchor anchor = { 0 }, *kept;
	const char *name, *tag;

	*node = (struct ynode){ .line = line_of(&e->start_mark), .text = "" };
	if (e->type == YAML_ALIAS_EVENT)
		return (build_alias(b, node, depth));

	/* The three kinds of event begin with the same two members. */
	name = (const char *)e->data.scalar.anchor;
	tag = (const char *)e->data.scalar.tag;
	if (name != NULL)
		anchor.name = keep(b->doc, name, strlen(name));
	b->deepest = depth;
	if (check_tag(b, node->line, tag) == -1 ||
	    charge(b, node->line, NODE_WEIGHT, depth) == -1)
		return (-1);
	if (e->type == YAML_SCALAR_EVENT)
		rv = build_scalar(b, node);
	else if (e->type == YAML_SEQUENCE_START_EVENT)
		rv = build_list(b, node, depth);
	else
		rv = build_map(b, node, depth);

	/* Only a finished node gets its name, so there are no cycles. */
	if (anchor.name != NULL) {
		anchor.node = *node;
		anchor.weight = b->weight - weight_before;
		anchor.height = b->deepest - depth;
		kept = keep(b->doc, &anchor, sizeof(anchor));
		*intern(&b->anchors, kept, compare_names) = kept;
	}
	if (deepest_before > b->deepest)
		b->deepest = deepest_before;
	return (rv);
}

/* A stray "---" makes an empty document, which does no harm. */
static int
build_stream(struct builder *b, struct ynode *root)
{
	struct ynode node;
	int line;

	while (next_event(b) == 0) {
		if (b->event.type == YAML_STREAM_END_EVENT)
			return (0);
		if (b->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		line = line_of(&b->event.start_mark);
		if (next_event(b) == -1 || build(b, &node, 0) == -1)
			break;
		if (node.kind == YNODE_EMPTY)
			continue;
		if (root->kind != YNODE_EMPTY)
			return (FAIL_AT(b, line,
			    "a second document begins here; remove the "
			    "\"---\""));
		*root = node;
	}
	return (-1);
}

struct ydoc *
ydoc_parse(const char *path, const void *text, size_t len)
{
	struct ydoc *doc = xcalloc(1, sizeof(*doc));
	struct builder b = { doc, len > 0 ? text : "", len };
	struct ynode root = { .line = 1, .text = "" };

	doc->path = xstrdup(path);
	doc->root = root;
	open_parser(&b, &b.parser);
	if (screen_tokens(&b) == 0 && build_stream(&b, &root) == 0)
		doc->root = root;
	yaml_event_delete(&b.event);
	yaml_parser_delete(&b.parser);
	tdestroy(b.anchors, leave_alone);
	return (doc);
}

void
ydoc_free(struct ydoc *doc)
{
	void *block;

	if (doc == NULL)
		return;
	for (size_t at = 0; at < doc->blocks.len; at += sizeof(block)) {
		memcpy(&block, doc->blocks.data + at, sizeof(block));
		free(block);
	}
	buf_free(&doc->blocks);
	free(doc->path);
	free(doc);
}

const struct ynode *
ydoc_root(const struct ydoc *doc)
{
	return (&doc->root);
}

const char *
ydoc_error(const struct ydoc *doc)
{
	return (doc->error[0] != '\0' ? doc->error : NULL);
}
