import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import Database from 'better-sqlite3';
import { writeAtomically } from '../../util/atomic-file.ts';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';
import { followLinks } from '../../util/links.ts';
import { NEWEST_FORMAT, type StateDump } from '../backend.ts';
import { stateIsDamaged, stateIsNewer } from '../store.ts';
import { networkMountOf } from './network.ts';
import { formatOf, TABLES, writeDump } from './tables.ts';

export type Connection = Database.Database;

function explain(path: string, error: unknown): UserError {
  if (error instanceof UserError) return error;
  if (/^(SQLITE_(CANTOPEN|READONLY|IOERR|FULL|BUSY|PERM)|E[A-Z]+$)/.test(codeOf(error) ?? '')) {
    return new UserError(
      `cannot use the state ${path}: ${messageOf(error)}`,
      'Check its permissions and the free space.',
    );
  }
  return stateIsDamaged(path, messageOf(error));
}

/** Runs `work`, and turns its failure into a "cannot write" error that names `path`. */
export function writing<T>(path: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (error instanceof UserError) throw error;
    throw new UserError(`cannot write ${path}: ${messageOf(error)}`, "Check its folder's permissions and free space.");
  }
}

function assertReadable(database: Connection, path: string): void {
  const version = formatOf(database);
  // A new state is renamed into place with its tables, so a file without them is damaged, not new.
  if (version === 0) throw stateIsDamaged(path, 'it is empty, or not a vmctl state');
  if (version > NEWEST_FORMAT) throw stateIsNewer(path, version, NEWEST_FORMAT);
  const verdict = database.pragma('quick_check(1)', { simple: true });
  if (verdict !== 'ok') throw stateIsDamaged(path, String(verdict).replaceAll('\n', ' '));
}

function inMemory(bytes: Buffer): Connection {
  // Bytes 18 and 19 of the header select WAL mode, which an in-memory database cannot use.
  if (bytes.length > 19) bytes.fill(1, 18, 20);
  return new Database(bytes);
}

const WAL_HEADER_BYTES = 32;

/** Empty if the run has just ended. */
function readWal(path: string): Buffer {
  try {
    return readFileSync(`${path}-wal`);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return Buffer.alloc(0);
    throw error;
  }
}

/** Replays the WAL into a private copy. Returns undefined if the WAL was restarted meanwhile, which its header shows. */
function copyWithWal(path: string): Buffer | undefined {
  const header = readWal(path).subarray(0, WAL_HEADER_BYTES);
  const [bytes, wal] = [readFileSync(path), readWal(path)];
  if (!header.equals(readWal(path).subarray(0, WAL_HEADER_BYTES))) return undefined;
  const copy = join(mkdtempSync(join(tmpdir(), 'vmctl-state-')), 'copy.db');
  let database: Connection | undefined;
  try {
    writeFileSync(copy, bytes);
    writeFileSync(`${copy}-wal`, wal);
    database = new Database(copy);
    return database.serialize();
  } finally {
    database?.close();
    rmSync(dirname(copy), { recursive: true });
  }
}

/**
 * Reads the file into memory, because opening it with SQLite would create a WAL. If a WAL exists, it holds commits, so
 * the file is opened read-only instead, which never checkpoints the WAL. That needs memory shared with the writer, which
 * a network file system cannot give.
 */
function openForReading(path: string): Connection {
  const modified = () => statSync(path, { bigint: true }).mtimeNs;
  for (;;) {
    const hasWal = existsSync(`${path}-wal`);
    if (hasWal && !networkMountOf(path)) return new Database(path, { readonly: true });
    const before = modified();
    const bytes = hasWal ? copyWithWal(path) : readFileSync(path);
    // Try again if a run started or wrote to the file meanwhile, because the copy may be inconsistent.
    if (bytes && existsSync(`${path}-wal`) === hasWal && modified() === before) return inMemory(bytes);
  }
}

/** Runs `read` on the state, without changing it or creating any file beside it. */
export function inspect<T>(path: string, read: (database: Connection) => T): T {
  let database: Connection | undefined;
  try {
    database = openForReading(path);
    assertReadable(database, path);
    return database.transaction(read)(database);
  } catch (error) {
    throw explain(path, error);
  } finally {
    database?.close();
  }
}

export function openForWriting(path: string): Connection {
  const database = new Database(path, { fileMustExist: true });
  try {
    // In this mode SQLite keeps the WAL's index in its own memory, and not in a file that machines would have to share.
    if (networkMountOf(path)) database.pragma('locking_mode = EXCLUSIVE');
    database.pragma('journal_mode = WAL');
    // Set this on every open: in WAL mode the default is NORMAL, which can lose commits in a power failure.
    database.pragma('synchronous = FULL');
    // Erase freed pages, because an overwritten value may later turn out to be a secret.
    database.pragma('secure_delete = ON');
    // VACUUM would otherwise copy the state into the system's temporary folder.
    database.pragma('temp_store = MEMORY');
    return database;
  } catch (error) {
    database.close();
    throw error;
  }
}

/** Writes a dump to a new database file, atomically replacing any file at `path`. */
export function writeDatabase(path: string, dump: StateDump): void {
  writeAtomically(path, (temporary) => {
    const database = new Database(temporary);
    try {
      database.pragma('journal_mode = MEMORY');
      database.exec(TABLES);
      writeDump(database, dump);
      // Switch to WAL now. Switching on a later open would use a rollback journal, which a read-only reader cannot
      // recover after a crash.
      database.pragma('journal_mode = WAL');
    } finally {
      database.close();
    }
    // A WAL left by an earlier file of this name would be replayed into the new one.
    for (const suffix of ['-wal', '-shm']) rmSync(followLinks(path) + suffix, { force: true });
  });
}
