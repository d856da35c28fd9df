import { createConnection, type NetConnectOpts, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { TimedOut } from '../../../../util/wait.ts';

/** Opens byte streams to one daemon. */
export interface Transport {
  /** A chunk of its data may be overwritten as soon as the listener returns. */
  dial(): Promise<Duplex>;
  /** Opens a TCP connection from the hypervisor. Absent if the transport cannot. */
  tunnel?(host: string, port: number, signal: AbortSignal): Promise<Duplex>;
  /** Write each frame by itself. The daemon stalls if two frames share a TLS record. */
  readonly oneFrameAtATime?: boolean;
  close?(): Promise<void>;
}

const CONNECT_MS = 30_000;
const KEEPALIVE_MS = 10_000;

/** Resolves once `socket` has emitted `event`. */
export function established<S extends Socket>(socket: S, event: string, signal: AbortSignal): Promise<S> {
  return new Promise<S>((resolve, reject) => {
    const abort = () => socket.destroy(signal.reason);
    signal.addEventListener('abort', abort, { once: true });
    const timer = setTimeout(() => socket.destroy(new TimedOut('connecting', CONNECT_MS)), CONNECT_MS);
    const settle = (finish: () => void) => {
      clearTimeout(timer);
      signal.removeEventListener('abort', abort);
      finish();
    };
    socket.on('error', (error) => settle(() => reject(error)));
    socket.once('close', () => settle(() => reject(new Error('it closed the connection'))));
    socket.once(event, () => settle(() => resolve(socket.setNoDelay(true).setKeepAlive(true, KEEPALIVE_MS))));
  });
}

export function openSocket(options: NetConnectOpts, signal: AbortSignal): Promise<Socket> {
  return established(createConnection(options), 'connect', signal);
}
