<clickhouse>
  <profiles>
    <default/>
    <!-- 2 lets a client set its own timeouts, but not this setting. -->
    <reader><readonly>2</readonly><allow_ddl>0</allow_ddl></reader>
  </profiles>
  <!-- The start-up query must log in as "default" with no password, so anyone may.
       Its three statements use up all that this user may ever run. -->
  <quotas>
    <startup><interval><duration>1500000000</duration><queries>3</queries></interval></startup>
  </quotas>
  <users>
    <default>
      <password/>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>default</profile>
      <quota>startup</quota>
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
