import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { onTestFinished } from 'vitest';
import { HttpClient } from '../../src/transport/http.ts';

/** Starts a loopback server for the current test, and returns its origin. */
export async function serve(handler, tls?) {
  const server = tls ? createTlsServer(tls, handler) : createServer(handler);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `${tls ? 'https' : 'http'}://127.0.0.1:${server.address().port}`;
}

export function newClient(tls?) {
  const client = new HttpClient({ tls });
  onTestFinished(() => client.close());
  return client;
}
