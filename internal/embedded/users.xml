<clickhouse>
  <profiles>
    <default/>
    <!-- The start-up query logs in with no password and never ends, so it takes the only session. -->
    <startup><max_sessions_for_user>1</max_sessions_for_user></startup>
    <!-- 2 lets a client set its own timeouts, but not this setting. -->
    <reader><readonly>2</readonly><allow_ddl>0</allow_ddl></reader>
  </profiles>
  <users>
    <default>
      <password/>
      <networks><ip>::1</ip></networks>
      <profile>startup</profile>
      <grants>
        <query>GRANT SYSTEM LISTEN ON *.*</query>
        <query>GRANT SELECT ON system.numbers</query>
      </grants>
    </default>
    <quotaledger>
      <password_sha256_hex>PRODUCT_DIGEST</password_sha256_hex>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>default</profile>
    </quotaledger>
    <reader>
      <password_sha256_hex>READER_DIGEST</password_sha256_hex>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>reader</profile>
      <grants>
        <query>GRANT SELECT, SHOW ON *.*</query>
      </grants>
    </reader>
  </users>
</clickhouse>
