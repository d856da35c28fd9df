import {
  conceal,
  concealCredential,
  concealDerived,
  mentionsSecret,
  redact,
  secretsIn,
} from '../../model/redaction.ts';
import {
  type Batch,
  isEdgeList,
  isUndoLog,
  type ObjectRow,
  type StateDump,
  type StateRows,
  UNDO_ROW,
} from '../backend.ts';
import { type EdgeList, EdgeLists, type PackedRecord } from '../edge-lists.ts';
import type { JournalEntry, Outputs, RunRecord, Snapshot, StoredObject } from '../records.ts';
import type { Commit } from '../store.ts';
import type { Cipher } from './cipher.ts';

/** The parts of a record that can contain a value from the user, and so a secret. */
function valuesOf(record: PackedRecord): unknown[] {
  const { id, spec, seen, attributes, notes, unfinished, triggers, connection, startedWith, formerOwner } = record;
  const others = [unfinished?.specs, startedWith, record.kept?.was, formerOwner?.map(valuesOf)];
  return [id, spec, seen, attributes, notes, triggers, connection.endpoint, connection.settings, ...others];
}

export function holdsSecret({ put = [], outputs = {}, undoLog }: Commit): boolean {
  return (
    undoLog?.sensitive === true ||
    put.some((object) => object.sensitive.length > 0 || mentionsSecret(valuesOf(object))) ||
    Object.values(outputs).some(({ sensitive, value }) => sensitive || mentionsSecret(value))
  );
}

type Recode = (text: string, context: string) => string;

function recodeStep<T extends JournalEntry>(entry: T, recode: Recode): T {
  return { ...entry, step: recode(entry.step, 'step'), detail: entry.detail && recode(entry.detail, 'detail') };
}

function recodeRun(run: RunRecord, recode: Recode): RunRecord {
  return { ...run, command: recode(run.command, 'command'), steps: run.steps.map((step) => recodeStep(step, recode)) };
}

/** Masks secrets and removes NULs, which a guest's console can print but PostgreSQL's text type cannot hold. */
const forJournal = (text: string) => redact(text).replaceAll('\0', '');

/**
 * Converts records to and from the text that a backend stores. With a key, it seals each record as a whole: a secret
 * can spread to ids, digests, references and anything that a host echoes, so sealing chosen fields would miss some.
 */
export class Codec {
  constructor(
    readonly keyring: string | null = null,
    private readonly cipher?: Cipher,
  ) {}

  private readonly seal: Recode = (text, context) => this.cipher?.seal(text, context) ?? text;

  private readonly open: Recode = (text, context) => {
    const opened = this.cipher ? this.cipher.open(text, context) : text;
    if (opened === undefined) throw new Error(`its sealed ${context} was altered`);
    return opened;
  };

  /** A sealed record lists its secrets, so that a run without the variables, such as a destroy, still masks them. */
  private row(object: PackedRecord): ObjectRow {
    const secrets = this.cipher ? secretsIn(valuesOf(object)) : [];
    const text = JSON.stringify(secrets.length > 0 ? { ...object, secrets } : object);
    const address = object.kept ? `${UNDO_ROW} ${object.address}` : object.address;
    return { key: object.key, address, record: this.seal(text, `record ${object.key}`) };
  }

  private object({ key, record }: ObjectRow): PackedRecord {
    const text = this.open(record, `record ${key}`);
    const { secrets, ...object } = parse(text) as PackedRecord & { secrets?: string[] };
    if (!object.key || !object.kind || !object.connection || !object.spec) throw new Error('a record is incomplete');
    // A record with no sensitive field may list a credential of the environment that it resembles by chance.
    (object.sensitive.length > 0 ? conceal : concealCredential)(secrets);
    return object;
  }

  private edgeListRow({ key, edges }: EdgeList): ObjectRow {
    return { key, address: '', record: this.seal(JSON.stringify(edges), `record ${key}`) };
  }

  private edgeList({ key, record }: ObjectRow): EdgeList {
    return { key, edges: parse(this.open(record, `record ${key}`)) as EdgeList['edges'] };
  }

  undoLogRow(text: string): ObjectRow {
    return { key: UNDO_ROW, address: UNDO_ROW, record: this.seal(text, 'undo log') };
  }

  private undoLog({ record }: ObjectRow): string {
    return this.open(record, 'undo log');
  }

  /** The rows to write and to delete for these changes to the records. */
  rows(put: readonly StoredObject[], remove: readonly string[], lists: EdgeLists): Pick<Batch, 'put' | 'remove'> {
    for (const key of remove) lists.forget(key);
    for (const object of put) lists.count(object);
    const rows = put.map((object) => this.row(lists.pack(object)));
    const { added, unused } = lists.takeChanges();
    return { put: [...added.map((list) => this.edgeListRow(list)), ...rows], remove: [...remove, ...unused] };
  }

  outputs(outputs: Outputs): string {
    return this.seal(JSON.stringify(outputs), 'outputs');
  }

  command(command: string): string {
    return this.seal(forJournal(command), 'command');
  }

  step(entry: JournalEntry): JournalEntry {
    return recodeStep(entry, (text, context) => this.seal(forJournal(text), context));
  }

  decode({ lineage, serial, objects, outputs }: StateRows): { snapshot: Snapshot; lists: EdgeLists } {
    const lists = new EdgeLists(objects.filter(isEdgeList).map((row) => this.edgeList(row)));
    const log = objects.find(isUndoLog);
    const snapshot = {
      ...(log && { undoLog: this.undoLog(log) }),
      lineage,
      serial,
      objects: objects.filter((row) => !isEdgeList(row) && row !== log).map((row) => lists.unpack(this.object(row))),
      outputs: parse(this.open(outputs, 'outputs')) as Outputs,
    };
    // An output may be all that says that an attribute is a secret.
    for (const { value, sensitive } of Object.values(snapshot.outputs)) if (sensitive) concealDerived(value);
    return { snapshot, lists };
  }

  runs({ runs }: StateDump): RunRecord[] {
    return runs.map((run) => recodeRun(run, this.open));
  }

  /** Decodes a dump with the codec `from`, and encodes it again with this one. */
  reencode(dump: StateDump, from: Codec): StateDump {
    if (from.keyring === this.keyring) return dump;
    const { outputs } = from.decode(dump).snapshot;
    return {
      ...dump,
      keyring: this.keyring,
      outputs: this.outputs(outputs),
      objects: dump.objects.map((row) => {
        if (isUndoLog(row)) return this.undoLogRow(from.undoLog(row));
        return isEdgeList(row) ? this.edgeListRow(from.edgeList(row)) : this.row(from.object(row));
      }),
      runs: from.runs(dump).map((run) => recodeRun(run, (text, context) => this.seal(forJournal(text), context))),
    };
  }
}

/** Hides the message of `JSON.parse`, which quotes the text and so could show a secret. */
function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error('a record is not JSON');
  }
}
