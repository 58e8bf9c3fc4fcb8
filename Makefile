# The usual commands of a PostgreSQL extension, for GNU make. scripts/install does the building.
#
#   make [PG_CONFIG=PATH]         build
#   make install [DESTDIR=DIR]    copy what was built; this needs no Rust, so it can run through sudo
#   make installcheck             try it on the running server that the PG* variables name
#   make uninstall, make clean
#   make dist                     pack the last commit as a zip for PGXN

PG_CONFIG ?= pg_config

REGRESS = pg_clone
REGRESS_OPTS = --inputdir=tests/install
EXTRA_CLEAN = target/make target/release

PGXS := $(shell '$(PG_CONFIG)' --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's build files were not found; install the server's development package, and set PG_CONFIG)
endif
include $(PGXS)

release := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" pg_clone.control)
# With the folders, whose times show that a file has gone.
sources := build.rs Cargo.toml Cargo.lock pg_clone.control $(shell find src crates sql scripts)

# A root that scripts/install fills. Each server has its own, so that none gets another's library.
built := target/make/$(firstword $(shell '$(PG_CONFIG)' | cksum))

all: $(built)/done

# The build is the same as without make, whose flags and job slots are not for cargo.
unexport MAKEFLAGS MFLAGS
$(built)/done: $(sources)
	rm -rf $(built)
	scripts/install --pg-config '$(PG_CONFIG)' --destdir $(built)
	touch $@

install: all
	$(MKDIR_P) '$(DESTDIR)$(pkglibdir)' '$(DESTDIR)$(datadir)/extension'
	$(INSTALL_SHLIB) '$(built)$(shell '$(PG_CONFIG)' --pkglibdir)'/* '$(DESTDIR)$(pkglibdir)/'
	$(INSTALL_DATA) '$(built)$(shell '$(PG_CONFIG)' --sharedir)'/extension/* '$(DESTDIR)$(datadir)/extension/'

uninstall:
	rm -f '$(DESTDIR)$(pkglibdir)/pg_clone$(DLSUFFIX)' '$(DESTDIR)$(datadir)/extension/pg_clone.control' \
		'$(DESTDIR)$(datadir)/extension'/pg_clone--*.sql

.PHONY: dist
dist:
	$(MKDIR_P) target/packages
	git archive --prefix=pg_clone-$(release)/ --output=target/packages/pg_clone-$(release).zip HEAD
