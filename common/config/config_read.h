#ifndef CONFIG_READ_H
#define CONFIG_READ_H

/*
 * What the files that read spaced.yaml's sections share.  Mistakes go to the
 * document (yamldoc.h), and what is built stays fit for config_free().
 */

#include "config/config.h"
#include "config/yamldoc.h"

/* Takes over s. */

/* A copy of name, which node gave and which must pass text_is_name(). */
char *config_name(struct ydoc *doc, const struct ynode *node, const char *name);

/* A copy of an absolute path without idle slashes and dots, or NULL for NULL.
 */
char *config_path(struct ydoc *doc, const struct ynode *node, const char *path);

/* The same for the file that node names, or else for otherwise. */
char *config_file(
    struct ydoc *doc, const struct ynode *node, const char *otherwise);

/* After the limits and the egress sections. */
void config_read_templates(
    struct ydoc *doc, const struct ynode *node, struct config *config);
void config_read_api(
    struct ydoc *doc, const struct ynode *node, struct config *config);
void config_read_cluster(
    struct ydoc *doc, const struct ynode *node, struct config *config);
void config_free_templates(struct config *config);
void config_free_cluster(struct cluster_config *cluster);

#endif
