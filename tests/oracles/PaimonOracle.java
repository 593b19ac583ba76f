import java.util.*;
import org.apache.paimon.data.*;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.table.*;
import org.apache.paimon.table.sink.*;
import org.apache.paimon.table.source.*;
import org.apache.paimon.types.RowType;
import org.apache.paimon.utils.TypeUtils;

/** The body of `paimon-java`. */
public class PaimonOracle {
  public static void main(String[] args) throws Exception {
    Table table = FileStoreTableFactory.create(LocalFileIO.create(), new Path(args[0]));
    String[] rest = Arrays.copyOfRange(args, 2, args.length);
    switch (args[1]) {
      case "read" -> read(table, rest);
      case "write" -> write(table, rest);
      default -> throw new IllegalArgumentException("unknown command: " + args[1]);
    }
    System.exit(0);
  }

  static void read(Table table, String[] columnAndValue) throws Exception {
    RowType type = table.rowType();
    ReadBuilder builder = table.newReadBuilder();
    if (columnAndValue.length > 0) {
      int column = type.getFieldIndex(columnAndValue[0]);
      Object value = TypeUtils.castFromString(columnAndValue[1], type.getTypeAt(column));
      builder.withFilter(new PredicateBuilder(type).equal(column, value));
    }
    List<Split> splits = builder.newScan().plan().splits();
    System.out.println("files=" + splits.stream().mapToInt(split -> ((DataSplit) split).dataFiles().size()).sum());
    builder.newRead().executeFilter().createReader(splits).forEachRemaining(row -> {
      List<String> cells = new ArrayList<>();
      for (int i = 0; i < type.getFieldCount(); i++) {
        Object value = InternalRow.createFieldGetter(type.getTypeAt(i), i).getFieldOrNull(row);
        if (value instanceof byte[] bytes) value = HexFormat.of().formatHex(bytes);
        cells.add(value == null ? "null" : "'" + value + "'");
      }
      System.out.println(cells);
    });
  }

  static void write(Table table, String[] values) throws Exception {
    RowType type = table.rowType();
    GenericRow row = new GenericRow(type.getFieldCount());
    for (int i = 0; i < type.getFieldCount(); i++) {
      row.setField(i, TypeUtils.castFromString(values[i], type.getTypeAt(i)));
    }
    BatchWriteBuilder builder = table.newBatchWriteBuilder();
    try (BatchTableWrite writer = builder.newWrite(); BatchTableCommit commit = builder.newCommit()) {
      writer.withIOManager(IOManager.create(System.getProperty("java.io.tmpdir")));
      writer.write(row);
      commit.commit(writer.prepareCommit());
    }
  }
}
