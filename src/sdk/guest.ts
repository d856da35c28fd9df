/** The primitives for reaching the operating system inside a running machine. */
import type { Duplex } from 'node:stream';

export interface GuestInterface {
  /** As `wait_for.ip.interface` calls it. */
  readonly name: string;
  readonly mac?: string;
}

export interface SeenAddress {
  /** With or without a prefix length. */
  readonly address: string;
  readonly mac?: string;
  /** The `name` of a `GuestInterface`, for a source that knows no MACs. */
  readonly interface?: string;
}

export interface AddressSource {
  /** For messages, such as "DHCP leases" or "the guest agent". */
  readonly name: string;
  /** Returns every address that it shows. A `UserError` counts as "nothing yet", and is quoted after a timeout. */
  read(): Promise<readonly SeenAddress[]>;
}

export interface Command {
  readonly argv: readonly string[];
  readonly env?: Readonly<Record<string, string>>;
  /** A shell that is root anyway ignores this. */
  readonly sudo?: boolean;
  /** `argv` is one line for the login shell, not to be quoted. Only SSH gets such a command. */
  readonly verbatim?: boolean;
  readonly signal: AbortSignal;
  /** Takes stdout and stderr, as they come or all at the end. */
  output(text: string): void;
}

export interface Upload {
  readonly to: string;
  readonly mode: number;
  readonly bytes: number;
  readonly sudo?: boolean;
  readonly signal: AbortSignal;
  open(): AsyncIterable<Buffer>;
}

export interface GuestShell {
  /** Returns the exit status. Throws a `UserError` if the command could not be started, or its end is unknown. */
  exec(command: Command): Promise<number>;
  /** Writes one file, whose folder exists. */
  upload(file: Upload): Promise<void>;
}

export interface Guest {
  /** Leave it empty if they are not known, as when a template brings them. Any one address will then do. */
  readonly interfaces: readonly GuestInterface[];
  /** The most trusted first. Later ones are asked only while an address is missing. */
  readonly sources: readonly AddressSource[];
  /** Whether the guest agent answers. A `UserError` counts as no. */
  agent?(): Promise<boolean>;
  /** The platform's own way to run commands. It is used unless the manifest has an `ssh` block. */
  readonly shell?: GuestShell;
  /** Opens a TCP connection from the hypervisor. Give it when that is another machine. */
  tunnel?(address: string, port: number): Promise<Duplex>;
  /** The console's output, or its end. It is read after a timeout, so it must not obey the context's signal. */
  consoleLog?(): Promise<string | undefined>;
}
