import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { type Stall, stalling } from '../../../fixtures/labs/postgres/link.ts';
import { newProject } from '../../support/lab.ts';

function message(type: string, body: string | Buffer): Buffer {
  const header = Buffer.from(`${type}....`);
  header.writeInt32BE(Buffer.byteLength(body) + 4, 1);
  return Buffer.concat([header, Buffer.from(body)]);
}

const READY = message('Z', 'I');
const LONG_NOTICE = message('N', `M${'x'.repeat(4000)}\0\0`);
const LONG_TLS_RECORD = Buffer.concat([Buffer.from([22, 3, 3, 16, 0]), Buffer.alloc(4096)]);

/** Runs `state list` against a mock server that stalls at `stage`, and never closes its side of a connection. */
export async function listStalled(stage: 'login' | 'TLS' | 'query' | 'close', how: Stall, parameters: string) {
  const sockets: Socket[] = [];
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.push(socket.on('error', () => {}));
    let requests = 0;
    const stall = (reply: Buffer) => {
      socket.removeAllListeners('data');
      stalling(socket, how)(reply);
      server.emit('stalled');
    };
    socket.on('data', (bytes: Buffer) => {
      const isFirst = requests++ === 0;
      if (stage === 'TLS') return isFirst ? socket.write('S') : stall(LONG_TLS_RECORD);
      if (isFirst && stage !== 'login') return socket.write(Buffer.concat([message('R', Buffer.alloc(4)), READY]));
      if (stage !== 'close' || bytes.toString('latin1', 0, 1) === 'X') return stall(LONG_NOTICE);
      return socket.write(Buffer.concat([message('C', 'SELECT 0\0'), READY]));
    });
  }).listen(0, '127.0.0.1');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  await once(server, 'listening');
  const url = `postgres://u@127.0.0.1:${(server.address() as AddressInfo).port}/d?${parameters}`;
  const list = newProject({ VMCTL_STATE: stage === 'TLS' ? `${url}&sslmode=require` : url }).start('state', 'list');
  onTestFinished(() => void list.child.kill('SIGKILL'));
  return { ...list, stalled: once(server, 'stalled') };
}
