import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import org.apache.paimon.AppendOnlyFileStore;
import org.apache.paimon.append.UnawareAppendTableCompactionCoordinator;
import org.apache.paimon.crosspartition.*;
import org.apache.paimon.data.*;
import org.apache.paimon.deletionvectors.BitmapDeletionVector;
import org.apache.paimon.deletionvectors.append.AppendDeletionFileMaintainer;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.index.*;
import org.apache.paimon.io.*;
import org.apache.paimon.manifest.FileKind;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.schema.*;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.*;
import org.apache.paimon.shade.org.apache.datasketches.hll.HllSketch;
import org.apache.paimon.shade.org.apache.datasketches.memory.Memory;
import org.apache.paimon.shade.org.apache.datasketches.theta.Sketches;
import org.apache.paimon.shade.org.roaringbitmap.RoaringBitmap;
import org.apache.paimon.shade.org.roaringbitmap.longlong.Roaring64Bitmap;
import org.apache.paimon.table.*;
import org.apache.paimon.table.sink.*;
import org.apache.paimon.table.source.*;
import org.apache.paimon.types.*;
import org.apache.paimon.utils.*;

/** Java Paimon for many test steps in one JVM: a JSON request on each line, and a JSON reply to it. */
public class PaimonPeer {
  static final ObjectMapper JSON = new ObjectMapper();

  /** A rename that never replaces, as on HDFS. Paimon's own looks first and renames then, and can lose a commit. */
  static class Disk extends LocalFileIO {
    @Override
    public boolean rename(Path from, Path to) throws IOException {
      try {
        Files.createLink(toFile(to).toPath(), toFile(from).toPath());
      } catch (FileAlreadyExistsException taken) {
        return false;
      }
      return toFile(from).delete();
    }
  }

  public static void main(String[] arguments) throws Exception {
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    for (String line; (line = in.readLine()) != null; ) {
      try {
        out.println(JSON.writeValueAsString(Collections.singletonMap("result", run(JSON.readTree(line)))));
      } catch (Throwable error) {
        var trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        out.println(JSON.writeValueAsString(Map.of("error", trace.toString())));
      }
    }
    System.exit(0);
  }

  @SuppressWarnings("unchecked")
  static Object run(JsonNode request) throws Exception {
    var path = new Path(request.get("table").asText());
    var schemas = new SchemaManager(new Disk(), path);
    String command = request.get("command").asText();
    if (command.equals("create")) {
      var schema = Schema.newBuilder().options(JSON.convertValue(request.get("options"), Map.class));
      request.get("columns").fields().forEachRemaining(column -> schema.column(column.getKey(), type(column.getValue())));
      return schemas.createTable(schema.build()).id();
    }
    if (command.equals("sketch")) return HexFormat.of().formatHex(sketch(request.get("function").asText(), request.get("numbers")));
    if (command.equals("describe")) return describe(request.get("function").asText(), HexFormat.of().parseHex(request.get("sketch").asText()));
    var table = FileStoreTableFactory.create(new Disk(), path);
    if (request.has("options")) table = table.copy(JSON.convertValue(request.get("options"), Map.class));
    switch (command) {
      case "read" -> {
        return read(table, request.get("where"));
      }
      case "stream" -> {
        return stream(table, request.get("start").asLong());
      }
      case "mark_deleted" -> markDeleted(table, Set.of(JSON.convertValue(request.get("keys"), Integer[].class)));
      case "write" -> {
        TimeZone.setDefault(TimeZone.getTimeZone(request.path("zone").asText("UTC")));
        try {
          write(table, request.get("rows"), request.has("delete") ? "-D" : "+I", request.path("kinds"));
        } finally {
          TimeZone.setDefault(TimeZone.getTimeZone("UTC"));
        }
      }
      case "compact" -> compact(table);
      case "retype" -> schemas.commitChanges(SchemaChange.updateColumnType(request.get("column").asText(), type(request.get("to"))));
      case "add" -> schemas.commitChanges(SchemaChange.addColumn(request.get("column").asText(), type(request.get("type"))));
      case "rename" -> schemas.commitChanges(SchemaChange.renameColumn(request.get("column").asText(), request.get("to").asText()));
      case "drop" -> schemas.commitChanges(SchemaChange.dropColumn(request.get("column").asText()));
      case "rollback" -> table.rollbackTo(request.get("to").asLong());
      case "branch" -> table.createBranch(request.get("name").asText(), request.get("tag").asText());
      case "expire" -> table.newExpireSnapshots()
          .config(ExpireConfig.builder().snapshotRetainMin(1).snapshotRetainMax(1).snapshotMaxDeletes(1000).build())
          .expire();
      default -> throw new IllegalArgumentException(command);
    }
    return table.snapshotManager().latestSnapshotId();
  }

  static DataType type(JsonNode json) {
    return DataTypeJsonParser.parseDataType(json);
  }

  /** The bytes that an aggregate function of bitmaps or sketches takes. */
  static byte[] sketch(String function, JsonNode numbers) throws Exception {
    long[] longs = JSON.convertValue(numbers, long[].class);
    int[] ints = Arrays.stream(longs).mapToInt(number -> (int) number).toArray();
    return switch (function) {
      case "rbm32" -> RoaringBitmap32.bitmapOf(ints).serialize();
      case "rbm64" -> RoaringBitmap64.bitmapOf(longs).serialize();
      case "hll_sketch" -> HllSketchUtil.sketchOf(ints);
      default -> ThetaSketch.sketchOf(ints);
    };
  }

  /** A bitmap's numbers, or a sketch's estimate. */
  static Object describe(String function, byte[] bytes) throws Exception {
    if (function.equals("hll_sketch")) return HllSketch.heapify(bytes).getCompositeEstimate();
    if (function.equals("theta_sketch")) return Sketches.wrapSketch(Memory.wrap(bytes)).getEstimate();
    var in = new DataInputStream(new ByteArrayInputStream(bytes));
    if (function.equals("rbm32")) {
      var bitmap = new RoaringBitmap();
      bitmap.deserialize(in);
      return bitmap.toArray();
    }
    var bitmap = new Roaring64Bitmap();
    bitmap.deserialize(in);
    // Looking a number up walks the tree in another way than listing them does.
    return Arrays.stream(bitmap.toArray()).filter(bitmap::contains).toArray();
  }

  /** Takes values in the form that `show` gives. */
  static Object parse(JsonNode text, DataType type) {
    if (text.isNull()) return null;
    if (type instanceof MapType map) {
      var entries = new LinkedHashMap<Object, Object>();
      for (JsonNode entry : text) entries.put(parse(entry.get(0), map.getKeyType()), parse(entry.get(1), map.getValueType()));
      return new GenericMap(entries);
    }
    if (text.isArray()) {
      var items = new Object[text.size()];
      Arrays.setAll(items, i -> parse(text.get(i), type instanceof RowType row ? row.getTypeAt(i) : ((ArrayType) type).getElementType()));
      return type instanceof RowType ? GenericRow.of(items) : new GenericArray(items);
    }
    if (type instanceof LocalZonedTimestampType zoned) return parse(text, new TimestampType(zoned.getPrecision()));
    if (type.is(DataTypeFamily.BINARY_STRING)) return HexFormat.of().parseHex(text.asText());
    if (type.is(DataTypeFamily.CHARACTER_STRING)) return BinaryString.fromString(text.asText());
    return TypeUtils.castFromString(text.asText(), type);
  }

  /** A list for an array or a row, a list of pairs for a map, and text for the rest. */
  static Object show(Object value, DataType type) {
    if (value == null) return null;
    if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
    var items = new ArrayList<Object>();
    if (type instanceof RowType row) {
      for (int i = 0; i < row.getFieldCount(); i++) {
        items.add(show(InternalRowUtils.get((InternalRow) value, i, row.getTypeAt(i)), row.getTypeAt(i)));
      }
    } else if (type instanceof ArrayType array) {
      for (int i = 0; i < ((InternalArray) value).size(); i++) items.add(element((InternalArray) value, i, array.getElementType()));
    } else if (type instanceof MapType map) {
      var entries = (InternalMap) value;
      for (int i = 0; i < entries.size(); i++) {
        items.add(Arrays.asList(element(entries.keyArray(), i, map.getKeyType()), element(entries.valueArray(), i, map.getValueType())));
      }
    } else {
      return value.toString();
    }
    return items;
  }

  static Object element(InternalArray array, int index, DataType type) {
    return show(InternalRowUtils.get(array, index, type), type);
  }

  static Object read(FileStoreTable table, JsonNode where) throws Exception {
    RowType type = table.rowType();
    var builder = table.newReadBuilder();
    if (where != null) {
      int column = type.getFieldIndex(where.get(0).asText());
      var predicates = new PredicateBuilder(type);
      Object value = parse(where.get(1), type.getTypeAt(column));
      builder.withFilter(value == null ? predicates.isNull(column) : predicates.equal(column, value));
    }
    List<Split> splits = builder.newScan().plan().splits();
    var rows = new ArrayList<Object>();
    builder.newRead().executeFilter().createReader(splits).forEachRemaining(row -> rows.add(show(row, type)));
    return Map.of("files", splits.stream().mapToInt(split -> ((DataSplit) split).dataFiles().size()).sum(), "rows", rows);
  }

  /** What a streaming reader gets from the snapshot `start` on: each row after its snapshot, its bucket and its kind. */
  static Object stream(FileStoreTable table, long start) throws Exception {
    var builder = table.newReadBuilder();
    var scan = builder.newStreamScan();
    scan.restore(start);
    var changes = new ArrayList<Object>();
    while (scan.checkpoint() <= table.snapshotManager().latestSnapshotId()) {
      for (Split any : scan.plan().splits()) {
        var split = (DataSplit) any;
        builder.newRead().createReader(split).forEachRemaining(
            row -> changes.add(List.of(split.snapshotId(), split.bucketPath(), row.getRowKind().shortString(), show(row, table.rowType()))));
      }
    }
    return changes;
  }

  /** Deletes by vector the rows of an append table that have one of `keys` in their first column. */
  static void markDeleted(FileStoreTable table, Set<Integer> keys) throws Exception {
    var indexes = table.store().newIndexFileHandler();
    Long snapshot = table.snapshotManager().latestSnapshotId();
    var buckets = new HashMap<List<Object>, AppendDeletionFileMaintainer>();
    for (var entry : table.store().newScan().plan().files()) {
      var split = DataSplit.builder().withPartition(entry.partition()).withBucket(entry.bucket()).withDataFiles(List.of(entry.file()))
          .withBucketPath(table.store().pathFactory().bucketPath(entry.partition(), entry.bucket()).toString()).build();
      var stored = new ArrayList<Integer>();
      table.newRead().createReader(split).forEachRemaining(row -> stored.add(row.getInt(0)));
      var vector = new BitmapDeletionVector();
      for (int position = 0; position < stored.size(); position++) {
        if (keys.contains(stored.get(position))) vector.delete(position);
      }
      if (vector.isEmpty()) continue;
      buckets.computeIfAbsent(List.of(entry.partition(), entry.bucket()), absent -> table.bucketMode() == BucketMode.BUCKET_UNAWARE
              ? AppendDeletionFileMaintainer.forUnawareAppend(indexes, snapshot, entry.partition())
              : AppendDeletionFileMaintainer.forBucketedAppend(indexes, snapshot, entry.partition(), entry.bucket()))
          .notifyNewDeletionVector(entry.file().fileName(), vector);
    }
    var messages = new ArrayList<CommitMessage>();
    for (var bucket : buckets.values()) {
      var index = new IndexIncrement(new ArrayList<>(), new ArrayList<>());
      for (var entry : bucket.persist()) (entry.kind() == FileKind.ADD ? index.newIndexFiles() : index.deletedIndexFiles()).add(entry.indexFile());
      messages.add(new CommitMessageImpl(bucket.getPartition(), bucket.getBucket(), DataIncrement.emptyIncrement(), CompactIncrement.emptyIncrement(), index));
    }
    commit(table, writer -> messages);
  }

  /** Routes rows as Flink does where the primary key lacks a partition column. */
  static void writeAcrossPartitions(FileStoreTable table, BatchTableWrite writer, List<InternalRow> rows) throws Exception {
    var routed = new ArrayList<Pair<InternalRow, Integer>>();
    try (var scratch = IOManager.create(System.getProperty("java.io.tmpdir")); var assigner = new GlobalIndexAssigner(table)) {
      assigner.open(0, scratch, 1, 0, (row, bucket) -> routed.add(Pair.of(row, bucket)));
      try (var stored = new IndexBootstrap(table).bootstrap(1, 0).toCloseableIterator()) {
        while (stored.hasNext()) assigner.bootstrapKey(stored.next());
      }
      assigner.endBoostrap(false);
      for (var row : rows) assigner.processInput(row);
    }
    for (var row : routed) writer.write(row.getLeft(), row.getRight());
  }

  static void write(FileStoreTable table, JsonNode rows, String usualKind, JsonNode kinds) throws Exception {
    var keys = new RowPartitionKeyExtractor(table.schema());
    var assigner = new HashBucketAssigner(table.snapshotManager(), "peer", table.store().newIndexFileHandler(), 1, 1, 0,
        table.coreOptions().dynamicBucketTargetRowNum());
    var parsed = new ArrayList<InternalRow>();
    for (JsonNode values : rows) {
      var row = new GenericRow(RowKind.fromShortString(kinds.path(parsed.size()).asText(usualKind)), values.size());
      for (int i = 0; i < values.size(); i++) row.setField(i, parse(values.get(i), table.rowType().getTypeAt(i)));
      parsed.add(row);
    }
    commit(table, writer -> {
      switch (table.bucketMode()) {
        case CROSS_PARTITION -> writeAcrossPartitions(table, writer, parsed);
        case HASH_DYNAMIC -> {
          for (var row : parsed) writer.write(row, assigner.assign(keys.partition(row), keys.trimmedPrimaryKey(row).hashCode()));
        }
        default -> {
          for (var row : parsed) writer.write(row);
        }
      }
      return writer.prepareCommit();
    });
  }

  static void compact(FileStoreTable table) throws Exception {
    commit(table, writer -> {
      if (table.bucketMode() != BucketMode.BUCKET_UNAWARE) {
        var seen = new HashSet<List<Object>>();
        for (var entry : table.store().newScan().plan().files()) {
          if (seen.add(List.of(entry.partition(), entry.bucket()))) writer.compact(entry.partition(), entry.bucket(), true);
        }
        return writer.prepareCommit();
      }
      var eager = table.copy(Map.of("compaction.min.file-num", "2", "compaction.max.file-num", "2"));
      var messages = new ArrayList<CommitMessage>();
      for (var task : new UnawareAppendTableCompactionCoordinator(eager, false).run()) {
        messages.add(task.doCompact(table, ((AppendOnlyFileStore) table.store()).newWrite("peer")));
      }
      return messages;
    });
  }

  interface Work {
    List<CommitMessage> run(BatchTableWrite writer) throws Exception;
  }

  static void commit(FileStoreTable table, Work work) throws Exception {
    var builder = table.newBatchWriteBuilder();
    try (var scratch = IOManager.create(System.getProperty("java.io.tmpdir"));
        var writer = builder.newWrite();
        var commit = builder.newCommit()) {
      writer.withIOManager(scratch);
      commit.commit(work.run(writer));
    }
  }
}
