import { once } from 'node:events';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { createWebSocketStream, WebSocket } from 'ws';
import { TimedOut, withDeadline } from '../util/wait.ts';
import { ConnectionError } from './connection-error.ts';
import { describeRoute, dial, type Route } from './dial.ts';

const OPEN_MS = 60_000;

export interface WebSocketOptions {
  readonly protocols?: string[];
  /** Each chunk is one message, a string for text and a buffer otherwise, so that a pipe relays them as they are. */
  readonly asMessages?: boolean;
}

const MESSAGES = { readableObjectMode: true, readableHighWaterMark: 4, decodeStrings: false };

/** Unless `asMessages` is set, returns a stream of bytes, which an empty text message ends as a close does. */
export function openWebSocket(route: Route, options: WebSocketOptions, parent: AbortSignal): Promise<Duplex> {
  const { protocols, asMessages } = options;
  const peer = describeRoute(route);
  const expired = () => new TimedOut(`opening a WebSocket to ${peer}`, OPEN_MS, 'Check the server and any proxy.');
  return withDeadline(OPEN_MS, parent, expired, async (signal) => {
    const connection = (await dial(route, signal, { tunnel: true })) as Socket;
    const socket = new WebSocket(route.url, protocols, {
      createConnection: () => connection,
      perMessageDeflate: false,
    });
    // The stream must exist before the first message, which may come with the handshake.
    const stream = createWebSocketStream(socket, asMessages ? MESSAGES : {}).on('error', () => {});
    if (!asMessages) socket.on('message', (data: Buffer, isBinary) => isBinary || data.length > 0 || socket.close());
    try {
      await once(socket, 'open', { signal });
      return stream;
    } catch (error) {
      connection.destroy();
      signal.throwIfAborted();
      throw new ConnectionError(peer, error);
    }
  });
}
