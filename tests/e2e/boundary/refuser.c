/*
 * Refuses to make or drop a database while the data directory has a file named "refuse". The error has every field, and
 * each holds the bytes of that file.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "fmgr.h"

PG_MODULE_MAGIC;

static object_access_hook_type next_hook;

static void
refuse(ObjectAccessType access, Oid catalog, Oid object, int part, void *more)
{
	char		word[64] = "";
	FILE	   *file;
	MemoryContext memory = CurrentMemoryContext;

	if (next_hook)
		next_hook(access, catalog, object, part, more);
	if (catalog != DatabaseRelationId || (access != OAT_POST_CREATE && access != OAT_DROP))
		return;
	if ((file = fopen("refuse", "r")) == NULL)
		return;
	fread(word, 1, sizeof(word) - 1, file);
	fclose(file);

	/* An error that is handled on the way must not be mistaken for the one that follows. */
	PG_TRY();
	{
		elog(ERROR, "handled");
	}
	PG_CATCH();
	{
		ErrorData  *error;

		MemoryContextSwitchTo(memory);
		error = CopyErrorData();
		FlushErrorState();
		if (strcmp(word, "reworded") == 0)
		{
			/* No error context callback sees this one. */
			error->message = word;
			error->sqlerrcode = MAKE_SQLSTATE('Z', 'Z', '1', '2', '4');
			ReThrowError(error);
		}
	}
	PG_END_TRY();

	ereport(NOTICE, errmsg("about to refuse"));
	ereport(ERROR,
			errcode(MAKE_SQLSTATE('Z', 'Z', '1', '2', '3')),
			errmsg("message %s", word),
			errdetail("detail %s", word),
			errdetail_log("for the log %s", word),
			errhint("hint %s", word),
			errcontext("context %s", word),
			internalerrquery(word),
			internalerrposition(2),
			err_generic_string(PG_DIAG_SCHEMA_NAME, word),
			err_generic_string(PG_DIAG_TABLE_NAME, word),
			err_generic_string(PG_DIAG_COLUMN_NAME, word),
			err_generic_string(PG_DIAG_DATATYPE_NAME, word),
			err_generic_string(PG_DIAG_CONSTRAINT_NAME, word));
}

void
_PG_init(void)
{
	next_hook = object_access_hook;
	object_access_hook = refuse;
}
