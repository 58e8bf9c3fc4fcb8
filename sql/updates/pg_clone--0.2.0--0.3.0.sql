\echo Use "ALTER EXTENSION pg_clone UPDATE" to load this file. \quit
