-- Few entries have an actor, and the console's list of changes reads only those. The first release stored none, so its
-- parts need no index.
ALTER TABLE entries ADD INDEX IF NOT EXISTS by_actor actor TYPE minmax GRANULARITY 1;
