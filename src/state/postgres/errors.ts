import pg from 'pg';
import { codeOf, messageOf, UserError } from '../../util/errors.ts';

const USE_SESSION_MODE =
  'Its locks need a session of their own. Connect to PostgreSQL directly, or set pool_mode=session for this database.';

export function sharesSessions(label: string): UserError {
  return new UserError(
    `cannot lock the state ${label}: it is behind a pooler in transaction or statement mode`,
    USE_SESSION_MODE,
  );
}

/** Whether reconnecting may help: the connection broke, or the server is stopping, starting or full. */
export function isTransient(error: unknown): boolean {
  // PgBouncer gives every error the same code.
  if (/statement pooling|unsupported startup parameter/.test(messageOf(error))) return false;
  if (error instanceof pg.DatabaseError) return /^(08|57P0[1235]|25P03|53300)/.test(error.code ?? '');
  return !(error instanceof UserError || error instanceof TypeError);
}

function remedyFor(error: unknown): string {
  const text = `${codeOf(error)} ${messageOf(error)}`;
  if (/does not support SSL/.test(text))
    return 'Turn TLS on at the server. On a network that you trust, add sslmode=disable to the URL.';
  if (/statement pooling/.test(text)) return USE_SESSION_MODE;
  if (/startup parameter/.test(text)) return 'Behind a pooler, options can only hold settings, as in -cNAME=VALUE.';
  if (/cert/i.test(text)) return "Check the host's name, and name the server's CA with sslrootcert=FILE in the URL.";
  if (/^28|SASL/.test(text))
    return "Check the user, the password (in the URL or PGPASSWORD) and the server's pg_hba.conf.";
  if (/^3D000/.test(text)) return 'Create the database. vmctl makes its own tables.';
  if (/^(42501|3F000)/.test(text)) return 'Let this user create and write tables in its schema.';
  if (/^25006/.test(text)) return 'Point the URL at the primary server.';
  if (/idle_session_timeout/.test(text)) return 'vmctl needs PostgreSQL 14 or later.';
  if (error instanceof pg.DatabaseError) return "See the server's log.";
  return 'Check that the server is running, and that its host and port can be reached.';
}

export function explain(label: string, error: unknown): UserError {
  if (error instanceof UserError) return error;
  const message = messageOf(error).replace(/.*password must be a.*/, 'the server wants a password');
  return new UserError(`cannot use the state ${label}: ${message}`, remedyFor(error));
}
