import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;

/** A transaction manager's steps, for an XA transaction that is known by a name. */
record Branch(String name) implements Xid {
  /** Returns the names that a recovery lists. */
  static List<String> run(XAResource resource, JsonNode request) throws XAException {
    Branch branch = new Branch(request.path("name").asText());
    List<String> names = new ArrayList<>();
    switch (request.get("step").asText()) {
      case "start" -> resource.start(branch, XAResource.TMNOFLAGS);
      case "prepare" -> {
        resource.end(branch, XAResource.TMSUCCESS);
        resource.prepare(branch);
      }
      case "commit" -> resource.commit(branch, false);
      case "rollback" -> resource.rollback(branch);
      default -> {
        for (Xid listed : resource.recover(XAResource.TMSTARTRSCAN)) {
          names.add(new String(listed.getGlobalTransactionId(), StandardCharsets.UTF_8));
        }
      }
    }
    return names;
  }

  @Override
  public int getFormatId() {
    return 86;
  }

  @Override
  public byte[] getGlobalTransactionId() {
    return name.getBytes(StandardCharsets.UTF_8);
  }

  @Override
  public byte[] getBranchQualifier() {
    return new byte[] {1};
  }
}
