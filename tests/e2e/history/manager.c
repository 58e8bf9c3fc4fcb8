/* An extension with WAL records of its own. */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "access/xloginsert.h"
#include "fmgr.h"

PG_MODULE_MAGIC;

static void redo(XLogReaderState *record) { (void) record; }

static RmgrData manager = {.rm_name = "other", .rm_redo = redo};

void _PG_init(void);
void _PG_init(void) { RegisterCustomRmgr(RM_EXPERIMENTAL_ID, &manager); }

PG_FUNCTION_INFO_V1(log_own);
Datum log_own(PG_FUNCTION_ARGS)
{
	char data[] = "data";

	XLogBeginInsert();
	XLogRegisterData(data, sizeof data);
	XLogInsert(RM_EXPERIMENTAL_ID, 0);
	PG_RETURN_VOID();
}
