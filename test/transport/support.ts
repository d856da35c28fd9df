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

/** An entry of no_proxy, a host, and whether it is reached directly. */
export const AS_CURL = [
  ['corp.example', 'corp.example', true],
  ['corp.example', 'nova.corp.example', true],
  ['corp.example', 'notcorp.example', false],
  ['.corp.example', 'nova.corp.example', true],
  ['.corp.example', 'corp.example', true],
  ['other.example, CORP.example', 'Nova.Corp.example.', true],
  ['*', 'corp.example', true],
  ['127.0.0.0/30', '127.0.0.3', true],
  ['127.0.0.0/30', '127.0.0.4', false],
  ['127.0.0.1', '127.0.0.1', true],
  ['0.0.1', '127.0.0.1', false],
  ['::1', '[::1]', true],
  ['::1', '127.0.0.1', false],
] as const;
