import java.util.*;
import org.apache.paimon.data.*;
import org.apache.paimon.data.serializer.InternalRowSerializer;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.index.HashBucketAssigner;
import org.apache.paimon.table.*;
import org.apache.paimon.table.sink.*;

/**
 * `PaimonUpserts SOURCE TARGET...` upserts one table's rows into each unpartitioned target, compacts it fully, and
 * prints the seconds that this took. The rows are in memory before the clock starts.
 */
public class PaimonUpserts {
  public static void main(String[] folders) throws Exception {
    var source = open(folders[0]);
    var reading = source.newReadBuilder();
    var serializer = new InternalRowSerializer(source.rowType());
    var rows = new ArrayList<BinaryRow>();
    reading.newRead().createReader(reading.newScan().plan()).forEachRemaining(row -> rows.add(serializer.toBinaryRow(row).copy()));
    for (int i = 1; i < folders.length; i++) {
      var target = open(folders[i]);
      long started = System.nanoTime();
      upsert(target, rows);
      System.out.println((System.nanoTime() - started) / 1e9);
    }
    System.exit(0);
  }

  static FileStoreTable open(String folder) {
    return FileStoreTableFactory.create(LocalFileIO.create(), new Path(folder));
  }

  /** Each bucket has a writer of its own, as in Flink, so that all cores work. */
  static void upsert(FileStoreTable table, List<BinaryRow> rows) throws Exception {
    var builder = table.newBatchWriteBuilder();
    var messages = byBucket(table, rows).entrySet().parallelStream().flatMap(bucket -> {
      try (var writer = builder.newWrite()) {
        for (var row : bucket.getValue()) {
          if (table.bucketMode() == BucketMode.HASH_DYNAMIC) writer.write(row, bucket.getKey());
          else writer.write(row);
        }
        writer.compact(BinaryRow.EMPTY_ROW, bucket.getKey(), true);
        return writer.prepareCommit().stream();
      } catch (Exception error) {
        throw new RuntimeException(error);
      }
    }).toList();
    try (var commit = builder.newCommit()) {
      commit.commit(messages);
    }
  }

  static Map<Integer, List<BinaryRow>> byBucket(FileStoreTable table, List<BinaryRow> rows) {
    var keys = table.createRowKeyExtractor();
    var assigner = new HashBucketAssigner(table.snapshotManager(), "bench", table.store().newIndexFileHandler(), 1, 1, 0,
        table.coreOptions().dynamicBucketTargetRowNum());
    boolean isDynamic = table.bucketMode() == BucketMode.HASH_DYNAMIC;
    var buckets = new HashMap<Integer, List<BinaryRow>>();
    for (var row : rows) {
      keys.setRecord(row);
      int bucket = isDynamic ? assigner.assign(BinaryRow.EMPTY_ROW, keys.trimmedPrimaryKey().hashCode()) : keys.bucket();
      buckets.computeIfAbsent(bucket, absent -> new ArrayList<>()).add(row);
    }
    return buckets;
  }
}
