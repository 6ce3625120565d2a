-- A record that waited for its key is recorded once the key is trusted. Its row is then replaced by one with no cause.
CREATE OR REPLACE VIEW set_aside AS
SELECT time, topic, partition, offset, cause, key, value FROM set_aside_records FINAL WHERE cause != '';
