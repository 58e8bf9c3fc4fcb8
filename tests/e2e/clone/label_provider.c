/* A security label provider for the tests: the only one that PostgreSQL ships needs SELinux. */
#include "postgres.h"

#include "commands/seclabel.h"
#include "fmgr.h"
#include "utils/guc.h"

PG_MODULE_MAGIC;

static void
check_label(const ObjectAddress *object, const char *label)
{
	if (strcmp(application_name, "untrusted") == 0)
		elog(ERROR, "the provider refuses the label \"%s\"", label);
}

void
_PG_init(void)
{
	register_label_provider("picky", check_label);
}
