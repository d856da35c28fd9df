/** The TCP and TLS transports. */

import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { readPem } from '../../../../transport/trust.ts';
import { inHome } from '../../../../util/account.ts';
import { HostError, Interrupted, messageOf } from '../../../../util/errors.ts';
import type { Uri } from '../uri.ts';
import { established, openSocket, type Transport } from './transport.ts';

const PORTS = { tls: 16514, tcp: 16509 } as const;

function cannotConnect(host: string, port: number, remedy: string) {
  return (error: unknown): never => {
    if (error instanceof Interrupted) throw error;
    throw new HostError(`cannot connect to libvirt at ${host}:${port}: ${messageOf(error)}`, 'refused', remedy);
  };
}

export function tcpTransport({ host, port = PORTS.tcp }: Uri, signal: AbortSignal): Transport {
  const explain = cannotConnect(host, port, 'Enable libvirtd-tcp.socket there, or use +ssh.');
  return { dial: () => openSocket({ host, port }, signal).catch(explain) };
}

/**
 * Reads the certificates from where libvirt's own client looks: `pkipath`, else the user's folder, else the system's.
 */
function credentials({ parameters: { pkipath } }: Uri) {
  const read = (name: string, system: string) => {
    const own = pkipath ? join(pkipath, name) : inHome('.pki', 'libvirt', name);
    const path = own && (pkipath || existsSync(own)) ? own : system;
    return readPem(
      path,
      path,
      'Put cacert.pem, clientcert.pem and clientkey.pem in ~/.pki/libvirt, or add ?pkipath=FOLDER.',
    );
  };
  return {
    ca: read('cacert.pem', '/etc/pki/CA/cacert.pem'),
    cert: read('clientcert.pem', '/etc/pki/libvirt/clientcert.pem'),
    key: read('clientkey.pem', '/etc/pki/libvirt/private/clientkey.pem'),
  };
}

export function tlsTransport(uri: Uri, signal: AbortSignal): Transport {
  const { host, port = PORTS.tls, parameters } = uri;
  const options = {
    ...credentials(uri),
    host,
    port,
    servername: isIP(host) ? undefined : host,
    rejectUnauthorized: parameters.no_verify !== '1',
  };
  const explain = cannotConnect(
    host,
    port,
    'Check that libvirtd-tls.socket is enabled there, and that both certificates come from cacert.pem and name the host.',
  );
  const dial = async () => {
    const socket = connect(options);
    // The daemon sends one byte once it has accepted our certificate.
    await established(socket, 'readable', signal);
    if ((socket.read(1) as Buffer | null)?.[0] === 1) return socket;
    socket.destroy();
    throw new Error('it did not accept the client certificate');
  };
  return { oneFrameAtATime: true, dial: () => dial().catch(explain) };
}
