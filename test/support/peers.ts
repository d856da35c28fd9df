/** Local peers that stop answering, for the tests of deadlines and interrupts. */
import { once } from 'node:events';
import { createConnection, createServer, type Socket } from 'node:net';
import { connect as connectTls, createServer as createTlsServer } from 'node:tls';
import { onTestFinished } from 'vitest';
import { makeCertificates } from '../../fixtures/labs/ovirt/simulator/certificates.ts';

let made: ReturnType<typeof makeCertificates> | undefined;

/** An authority, and a certificate that it issued for 127.0.0.1. */
export function certificates() {
  made ??= makeCertificates();
  return made;
}

export interface Listening {
  /** A unix socket, instead of a loopback port. */
  path?: string;
  tls?: boolean;
}

/** Listens until the test ends. `open` holds the connections that the client has not closed. */
export async function listen(handle: (socket: Socket) => void, { path, tls }: Listening = {}) {
  const open = new Set<Socket>();
  const accept = (socket: Socket) => {
    open.add(socket);
    handle(socket.on('error', () => {}).on('close', () => open.delete(socket)));
  };
  const { cert, key } = tls ? certificates() : {};
  const server = tls ? createTlsServer({ cert, key }, accept) : createServer(accept);
  const accepted = once(server, 'connection');
  await once(server.listen(path ? { path } : { host: '127.0.0.1', port: 0 }), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of open) socket.destroy();
  });
  const { port } = server.address();
  return { port, origin: `${tls ? 'https' : 'http'}://127.0.0.1:${port}`, open, accepted };
}

function drip(socket: Socket, start: string | Buffer): void {
  socket.write(start);
  const timer = setInterval(() => socket.write('x'), 20);
  socket.on('close', () => clearInterval(timer));
}

/** Ways to never finish a reply. `start` is the beginning of a long one. */
export function stalls(start: string | Buffer = 'HTTP/1.1 200 OK\r\ncontent-length: 9999999\r\n\r\n{') {
  return {
    'stays silent': (socket: Socket) => void socket.resume(),
    trickles: (socket: Socket) => void socket.once('data', () => drip(socket, start)),
    'freezes mid-reply': (socket: Socket) => void socket.once('data', () => socket.write(start)),
  };
}

/** Joins two connections. Replies are dropped while `isFrozen`. */
export function splice(client: Socket, server: Socket, isFrozen = () => false): void {
  client.pipe(server).on('data', (chunk) => isFrozen() || client.write(chunk));
  server.on('error', () => {}).on('close', () => isFrozen() || client.destroySoon());
  client.on('close', () => server.destroySoon());
}

/** A relay to a host. After `freezeAt`, the first call that matches still reaches the host, but no reply comes back. */
export async function freezer(target, listening: Listening = {}) {
  let trigger: ((sent: Buffer) => void) | undefined;
  let frozen = false;
  const peer = await listen((client) => {
    client.on('data', (sent) => trigger?.(sent));
    splice(client, listening.tls ? connectTls(target) : createConnection(target), () => frozen);
  }, listening);
  return {
    ...peer,
    freezeAt: (matches: (sent: Buffer) => boolean) =>
      new Promise<void>((resolve) => {
        trigger = (sent) => {
          frozen ||= matches(sent);
          if (frozen) resolve();
        };
      }),
    thaw() {
      trigger = undefined;
      frozen = false;
    },
  };
}
