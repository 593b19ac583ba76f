import java.io.ByteArrayInputStream;
import java.math.BigDecimal;
import java.nio.channels.Channels;
import java.util.*;
import java.util.stream.Collectors;

import com.google.gson.GsonBuilder;
import org.apache.arrow.flight.*;
import org.apache.arrow.flight.client.ClientCookieMiddleware;
import org.apache.arrow.flight.sql.FlightSqlClient;
import org.apache.arrow.flight.sql.FlightSqlClient.PreparedStatement;
import org.apache.arrow.flight.sql.FlightSqlColumnMetadata;
import org.apache.arrow.flight.sql.util.TableRef;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.*;
import org.apache.arrow.vector.ipc.ReadChannel;
import org.apache.arrow.vector.ipc.message.MessageSerializer;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;

/**
 * Makes the calls that Arrow's JDBC driver makes, on the client that it is built on, and prints what came back as JSON.
 *
 * <p>Usage: JdbcReplay PORT CATALOG...
 */
public class JdbcReplay {
  private static final BufferAllocator ALLOCATOR = new RootAllocator();

  private final Map<String, Object> seen = new LinkedHashMap<>();
  private final FlightSqlClient client;
  private CallOption[] options;

  public static void main(String[] arguments) throws Exception {
    Map<String, Object> byCatalog = new HashMap<>();
    for (String catalog : Arrays.copyOfRange(arguments, 1, arguments.length)) {
      JdbcReplay connection = new JdbcReplay(Integer.parseInt(arguments[0]), catalog);
      connection.statements(catalog);
      connection.batches();
      connection.wideValues();
      connection.fractions();
      connection.timeZones();
      connection.metadata(catalog);
      connection.close(catalog);
      byCatalog.put(catalog, connection.seen);
    }
    System.out.println(new GsonBuilder().serializeNulls().create().toJson(byCatalog));
  }

  /** As for the URL {@code ?catalog=CATALOG&schema=CATALOG_shop&session_time_zone=Asia/Tokyo}. One catalog signs in. */
  private JdbcReplay(int port, String catalog) {
    FlightClient flight =
        FlightClient.builder(ALLOCATOR, Location.forGrpcInsecure("127.0.0.1", port))
            .intercept(new ClientCookieMiddleware.Factory())
            .build();
    client = new FlightSqlClient(flight);
    CallHeaders headers = new FlightCallHeaders();
    headers.insert("schema", catalog + "_shop");
    headers.insert("session_time_zone", "Asia/Tokyo");
    options = new CallOption[] {new HeaderCallOption(headers)};
    if (catalog.equals("iceberg")) {
      options = new CallOption[] {options[0], flight.authenticateBasicToken("any", "any").orElseThrow()};
    }
    var value = SessionOptionValueFactory.makeSessionOptionValue(catalog);
    var result = client.setSessionOptions(new SetSessionOptionsRequest(Map.of("catalog", value)), options);
    seen.put("catalog refused", result.hasErrors());
  }

  private void statements(String catalog) throws Exception {
    String key = catalog.equals("paimon") ? ", PRIMARY KEY (id, name)" : "";
    String columns = "id INT NOT NULL, name STRING NOT NULL, price DECIMAL(9, 2) COMMENT 'net', sold TIMESTAMP, v VARIANT";
    seen.put("create", execute("CREATE TABLE Items (" + columns + key + ")"));
    seen.put("insert", execute("INSERT INTO items (id, name) VALUES (1, 'oar'), (2, 'sail')"));
    seen.put("select", execute("SELECT id, name FROM items ORDER BY id"));
    seen.put("call", execute("CALL sys.compact(table => 'items')"));
    seen.put("result columns", describe(client.prepare("SELECT * FROM items", options).getResultSetSchema()));
    try {
      execute("SELECT * FROM missing");
    } catch (FlightRuntimeException error) {
      seen.put("missing table", error.status().code().name());
    }
    FlightInfo info = client.execute("SELECT * FROM range(1000000000000)", options);
    seen.put("cancel", client.cancelFlightInfo(new CancelFlightInfoRequest(info), options).getStatus().name());
  }

  private void batches() throws Exception {
    PreparedStatement insert = client.prepare("INSERT INTO items VALUES (?, ?, ?, ?, ?)", options);
    seen.put("parameters", insert.getParameterSchema().getFields().stream().map(this::typeOf).toList());
    Object[] full = {3, "it's", new BigDecimal("9.95"), new Date(86_400_123L), "{\"a\": [1]}"};
    bind(insert, full, new Object[] {4, "keel", null, null, null});
    seen.put("batch", insert.executeUpdate(options));

    PreparedStatement select = client.prepare("SELECT * FROM items WHERE id = ?", options);
    for (int id : new int[] {3, 4}) {
      bind(select, new Object[] {id});
      seen.put("row " + id, rows(select.execute(options)));
    }
    PreparedStatement update = client.prepare("UPDATE items SET price = ? WHERE name = ?", options);
    bind(update, new Object[] {new BigDecimal("1.00"), "oar"}, new Object[] {new BigDecimal("2.00"), "sail"});
    seen.put("update batch", update.executeUpdate(options));
    seen.put("prices", execute("SELECT sum(price) FROM items"));
  }

  private void wideValues() throws Exception {
    long wrapsToOne = (1L << 32) + 1;
    seen.put("wide delete", update("DELETE FROM items WHERE id = ?", wrapsToOne));
    seen.put("wide insert", update("INSERT INTO items (id, name) VALUES (?, 'mast')", wrapsToOne));
    String merge = "MERGE INTO items t USING (VALUES (?, ?), (?, ?)) s(id, price) ON t.id = s.id";
    Object[] source = {wrapsToOne, new BigDecimal("7"), 2, new BigDecimal("2.5")};
    seen.put("wide merge", update(merge + " WHEN MATCHED THEN UPDATE SET price = s.price", source));
    String reprice = "UPDATE items SET price = ? WHERE price = ?";
    seen.put("finer scale", update(reprice, new BigDecimal("1.005"), new BigDecimal("9.950")));
    seen.put("rows after", execute("SELECT id, price FROM items ORDER BY id"));
  }

  private void fractions() throws Exception {
    seen.put("fraction delete", update("DELETE FROM items WHERE id = ?", 1.5));
    seen.put("huge delete", update("DELETE FROM items WHERE id = ?", new BigDecimal("18446744073709551617")));
    seen.put("fraction insert", update("INSERT INTO items (id, name) VALUES (?, 'mast')", 7.5));
    seen.put("below", query("SELECT count(*) FROM items WHERE id < ? AND id < ?", 2.5, Long.MAX_VALUE));
    seen.put("factors", query("SELECT value * ?, value / ? FROM range(5, 6)", 1.5, 2));
    long odd = (1L << 53) + 1;
    seen.put("large", query("SELECT count(*) FROM range(9007199254740992, 9007199254740994) WHERE value >= ?", odd));
    seen.put("large operand", query("SELECT value + ? FROM range(1)", odd));
    seen.put("cast operand", query("SELECT value + CAST(? AS BIGINT) FROM range(1)", odd));
    seen.put("choices", query("SELECT coalesce(?, 0), abs(?), ? > 1 LIMIT ?", 1.5, -2.5, 1.5, Long.MAX_VALUE));
    seen.put("computed", query("SELECT count(*) FROM items WHERE coalesce(id, 0) = ? OR id + 1 = ?", 1.5, 2.5));
    seen.put("epoch", query("SELECT unix_timestamp(to_timestamp_seconds(?)), year(to_timestamp(?))", 2, "2024-01-31"));
    List<Object> counts = new ArrayList<>();
    String values = "id IN (SELECT column1 FROM (VALUES (?), (9)))";
    for (String test : List.of("id IN (?, 9)", values, "id % ? = 0", "least(id, ?) = 1 AND id > 1", "? = ANY([id])")) {
      counts.add(query("SELECT count(*) FROM items WHERE " + test, 1.5));
    }
    seen.put("beside constants", counts);
    seen.put("joined", update("MERGE INTO items USING (VALUES (?), (9)) s(k) ON id = k WHEN MATCHED THEN DELETE", 1.5));
    try (PreparedStatement scale = client.prepare("DELETE FROM items WHERE id * ? < 0", options)) {
      bind(scale, new Object[] {1}, new Object[] {1.5});
      seen.put("mixed batch", scale.executeUpdate(options));
    } catch (FlightRuntimeException error) {
      seen.put("mixed batch", error.getMessage());
    }
  }

  private void timeZones() throws Exception {
    // The second is a call with no such header, in a session whose zone is set.
    for (CallOption[] sent : List.of(options, Arrays.copyOfRange(options, 1, options.length))) {
      FlightInfo info = client.execute("SELECT TIMESTAMPTZ '1970-01-01 09:00:00'", sent);
      String type = typeOf(info.getSchemaOptional().orElseThrow().getFields().get(0));
      seen.put(sent == options ? "instant" : "instant after SET", List.of(type, rows(info)));
    }
    for (String property : List.of("time_zone=Asia/Tokyo", "timezone=Asia/Tokyo", "time_zone=UTC")) {
      CallHeaders headers = new FlightCallHeaders();
      headers.insert(property.split("=")[0], property.split("=")[1]);
      try {
        seen.put(property, rows(client.execute("SELECT 1", new HeaderCallOption(headers))));
      } catch (FlightRuntimeException error) {
        seen.put(property, error.getMessage());
      }
    }
    seen.put("transactions", rows(client.getSqlInfo(new int[] {563}, options)));
  }

  /** The rows, or why the server refused. */
  private Object query(String sql, Object... values) throws Exception {
    try (PreparedStatement statement = client.prepare(sql, options)) {
      bind(statement, values);
      return rows(statement.execute(options));
    } catch (FlightRuntimeException error) {
      return error.getMessage();
    }
  }

  /** The count, or why the driver or the server refused. */
  private Object update(String sql, Object... values) {
    try (PreparedStatement statement = client.prepare(sql, options)) {
      bind(statement, values);
      return statement.executeUpdate(options);
    } catch (RuntimeException error) {
      return error.toString();
    }
  }

  private void metadata(String catalog) throws Exception {
    String schema = catalog + "_shop";
    Map<Object, String> classes = new HashMap<>();
    for (List<Object> row : read(client.getSqlInfo(new int[0], options))) {
      classes.put(row.get(0), row.get(1).getClass().getSimpleName());
    }
    seen.put("info classes", classes);
    seen.put("catalogs", rows(client.getCatalogs(options)));
    seen.put("schemas", rows(client.getSchemas(null, "%\\_shop", options)));
    seen.put("table types", rows(client.getTableTypes(options)));
    seen.put("tables", rows(client.getTables(catalog, schema, "%", List.of("TABLE", "VIEW"), false, options)));
    seen.put("views", rows(client.getTables(catalog, schema, "%", List.of("VIEW"), false, options)));
    byte[] bytes = (byte[]) read(client.getTables(catalog, schema, "items", null, true, options)).get(0).get(4);
    var channel = new ReadChannel(Channels.newChannel(new ByteArrayInputStream(bytes)));
    seen.put("table columns", describe(MessageSerializer.deserializeSchema(channel)));

    TableRef table = TableRef.of(catalog, schema, "Items");
    seen.put("primary key", rows(client.getPrimaryKeys(table, options)));
    seen.put("schemas of no catalog", rows(client.getSchemas("", null, options)));
    seen.put("tables of no catalog", rows(client.getTables("", null, "%", null, false, options)));
    seen.put("key of no catalog", rows(client.getPrimaryKeys(TableRef.of("", schema, "Items"), options)));
    execute("CREATE TABLE IF NOT EXISTS paimon.default.keyed (k INT NOT NULL, PRIMARY KEY (k))");
    seen.put("key by catalog", rows(client.getPrimaryKeys(TableRef.of("paimon", null, "keyed"), options)));
    seen.put(
        "foreign keys",
        List.of(
            rows(client.getImportedKeys(table, options)),
            rows(client.getExportedKeys(table, options)),
            rows(client.getCrossReference(table, table, options))));
    seen.put("types", rows(client.getXdbcTypeInfo(options)).stream().map(row -> row.get(0)).toList());
    seen.put("integer types", rows(client.getXdbcTypeInfo(4, options)).stream().map(row -> row.get(0)).toList());
  }

  private void close(String catalog) throws Exception {
    // The header that every call repeats must not undo this.
    execute("USE " + catalog + ".default");
    var current = client.getSessionOptions(new GetSessionOptionsRequest(), options).getSessionOptions();
    seen.put("schema after USE", current.get("schema").toString().replace("\"", ""));
    seen.put("close", client.closeSession(new CloseSessionRequest(), options).getStatus().name());
  }

  /** Statement.execute: an update if it has no result columns, and a query if that gave no count. */
  private Object execute(String sql) throws Exception {
    PreparedStatement statement = client.prepare(sql, options);
    long count = statement.getResultSetSchema().getFields().isEmpty() ? statement.executeUpdate(options) : -1;
    Object outcome = count == -1 ? rows(statement.execute(options)) : count;
    statement.close(options);
    return outcome;
  }

  /** The driver narrows a number to the announced type, and puts milliseconds into a timestamp of any unit. */
  private void bind(PreparedStatement statement, Object[]... rows) {
    VectorSchemaRoot root = VectorSchemaRoot.create(statement.getParameterSchema(), ALLOCATOR);
    for (int row = 0; row < rows.length; row++) {
      for (int column = 0; column < rows[row].length; column++) {
        FieldVector vector = root.getVector(column);
        Object value = rows[row][column];
        if (value == null) vector.setNull(row);
        else if (vector instanceof BaseIntVector ints) ints.setWithPossibleTruncate(row, ((Number) value).longValue());
        else if (vector instanceof Float8Vector doubles) doubles.setSafe(row, ((Number) value).doubleValue());
        else if (vector instanceof TimeStampVector times) times.setSafe(row, ((Date) value).getTime());
        else if (vector instanceof DecimalVector decimals) decimals.setSafe(row, (BigDecimal) value);
        else ((VarCharVector) vector).setSafe(row, ((String) value).getBytes());
      }
    }
    root.setRowCount(rows.length);
    statement.setParameters(root);
  }

  private List<List<Object>> read(FlightInfo info) throws Exception {
    List<List<Object>> rows = new ArrayList<>();
    try (FlightStream stream = client.getStream(info.getEndpoints().get(0).getTicket(), options)) {
      while (stream.next()) {
        for (int row = 0; row < stream.getRoot().getRowCount(); row++) {
          int index = row;
          rows.add(stream.getRoot().getFieldVectors().stream().map(vector -> vector.getObject(index)).toList());
        }
      }
    }
    return rows;
  }

  private List<List<String>> rows(FlightInfo info) throws Exception {
    return read(info).stream().map(row -> row.stream().map(value -> Objects.toString(value, null)).toList()).toList();
  }

  private String typeOf(Field field) {
    return field.getType() + (field.isNullable() ? "" : " not null");
  }

  private List<String> describe(Schema schema) {
    List<String> columns = new ArrayList<>();
    for (Field field : schema.getFields()) {
      var metadata = new FlightSqlColumnMetadata(field.getMetadata());
      String remarks = field.getMetadata().get("ARROW:FLIGHT:SQL:REMARKS");
      Object[] parts = {field.getName(), metadata.getTypeName(), metadata.getPrecision(), metadata.getScale(), remarks};
      columns.add(Arrays.stream(parts).filter(Objects::nonNull).map(Object::toString).collect(Collectors.joining(" ")));
    }
    return columns;
  }
}
