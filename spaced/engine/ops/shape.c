/* The image and sizes that a request asks for, within its client's grants. */

#include <sys/param.h>

#include <bsd/string.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "proto/build.h"
#include "cell/template.h"
#include "sandbox/quota.h"
#include "cluster/remote.h"
#include "ops/ops.h"

static const uint32_t keys[SIZES] = { A_CPUS, A_MEMORY_SIZE, A_DISK_SIZE };

uint64_t
shape_size(const struct request *r, enum size size, uint64_t otherwise)
{
	uint64_t n = attrs_number(&r->args, keys[size], otherwise);

	return (size == SIZE_CPUS ? n : roundup(n, MIB));
}

int
shape_is_given(const struct request *r)
{
	for (enum size i = 0; i < SIZES; i++)
		if (attrs_count(&r->args, keys[i]) > 0)
			return (1);
	return (attrs_count(&r->args, A_IMAGE) > 0);
}

static const char *
format(char text[UNITS_SIZE], enum size size, uint64_t n)
{
	if (size != SIZE_CPUS)
		return (units_format_size(text, n));
	snprintf(text, UNITS_SIZE, "%" PRIu64, n);
	return (text);
}

/*
 * The sizes that a client has without a max.  For what it builds they are those
 * of the template named default, or else what a template has by default.
 */
static void
usual_sizes(const struct request *r, const char *template, uint64_t own[SIZES])
{
	const struct template_config *tc;

	if (reference_built_name(template) != NULL) {
		own[SIZE_CPUS] = 1;
		own[SIZE_MEMORY] = TEMPLATE_MEMORY;
		own[SIZE_DISK] = TEMPLATE_DISK;
		template = "default";
	}
	if ((tc = config_template(config, template)) != NULL &&
	    request_may_use(r, template)) {
		own[SIZE_CPUS] = tc->cpus;
		own[SIZE_MEMORY] = tc->memory;
		own[SIZE_DISK] = tc->disk;
	}
}

void
shape_of_build(const struct request *r, uint64_t sizes[SIZES])
{
	usual_sizes(r, BUILT_PREFIX, sizes);
	for (enum size i = 0; i < SIZES; i++)
		sizes[i] = shape_size(r, i, sizes[i]);
}

const struct error *
shape_check_sizes(const struct request *r, const char *template)
{
	const struct client_config *client = request_client(r);
	uint64_t own[SIZES] = { 0 }, most;
	char a[UNITS_SIZE], b[UNITS_SIZE];

	usual_sizes(r, template, own);
	for (enum size i = 0; i < SIZES && !r->is_admin; i++) {
		most = MAX(own[i], client != NULL ? client->max[i] : 0);
		if (attrs_number(&r->args, keys[i], 0) > most)
			return (error_new(ERROR_DENIED,
			    "%s: %s is over the %s that client %s is granted; "
			    "ask for less, or have its max.%s raised",
			    size_names[i], format(a, i, shape_size(r, i, 0)),
			    format(b, i, most), r->client, size_names[i]));
	}
	return (NULL);
}

static const struct error *
check_image(const struct request *r, const char *image)
{
	const struct client_config *client = request_client(r);
	const struct pin *pin = settings_pin(image, PIN_IMAGE_TYPE);

	if (!r->is_admin && !strings_contain(&client->images, image))
		return (error_new(ERROR_DENIED,
		    "client %s is not granted the image %s; have it added to "
		    "that client's images",
		    r->client, image));
	if (!settings_knows_pin(image, PIN_IMAGE_TYPE))
		return (error_new(ERROR_NOT_FOUND,
		    "no such image: %s; once spaceimg has made it, run "
		    "spacectl "
		    "reload",
		    image));
	if (pin->number == 0)
		return (error_new(ERROR_NOT_FOUND,
		    "cannot use the image %s: %s; once that is mended, run "
		    "spacectl reload",
		    image, pin->reason));
	return (NULL);
}

int
shape_admit(struct request *r, const char *template)
{
	const char *image = attrs_string(&r->args, A_IMAGE);
	const struct error *error = shape_check_sizes(r, template);
	const struct pin *pin = NULL;

	if (error == NULL && image != NULL &&
	    strcmp(image, config_template(config, template)->image) != 0) {
		error = check_image(r, image);
		pin = settings_pin(image, PIN_IMAGE_TYPE);
	}

	/* Another node may have the image. */
	if (error_is(error, ERROR_NOT_FOUND) && r->conn->is_inbound)
		remote_decline(r, error_wrap(error, "node %s", host.node));
	else if (error != NULL)
		request_fail(r, error);
	else if (pin != NULL && !pin->is_kept)
		reload_await_pin(r, pin->number);
	else
		return (1);
	return (0);
}

const struct error *
shape_apply(const struct request *r, const struct template **t)
{
	const struct template_config *tc = config_template(config, (*t)->name);
	const char *image = attrs_string(&r->args, A_IMAGE);
	struct shape shape = { .sizes = { shape_size(r, SIZE_CPUS, tc->cpus),
				   shape_size(r, SIZE_MEMORY, tc->memory),
				   shape_size(r, SIZE_DISK, tc->disk) } };

	if ((*t)->state != TEMPLATE_READY)
		return (NULL);
	strlcpy(shape.image, image != NULL ? image : tc->image,
	    sizeof(shape.image));
	return (template_vary(
	    t, &shape, r->client, quota_admit(r, 1, shape.sizes[SIZE_MEMORY])));
}
