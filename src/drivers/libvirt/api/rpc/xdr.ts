/** Codecs for XDR (RFC 4506), the encoding of libvirt's remote protocol. */
import { HostError } from '../../../../util/errors.ts';

export function malformed(why: string): HostError {
  return new HostError(
    `libvirt sent a malformed reply: ${why}`,
    'unknown',
    'Check that the URI leads to a libvirt daemon.',
  );
}

export class Reader {
  private at = 0;

  constructor(private readonly bytes: Buffer) {}

  get left(): number {
    return this.bytes.length - this.at;
  }

  /** XDR pads everything to four bytes. */
  take(length: number): Buffer {
    if (length > this.left) throw malformed('it ends too soon');
    const taken = this.bytes.subarray(this.at, this.at + length);
    this.at += Math.ceil(length / 4) * 4;
    return taken;
  }
}

export interface Codec<T> {
  write(value: T, out: Buffer[]): void;
  read(reader: Reader): T;
}

export type ValueOf<C> = C extends Codec<infer T> ? T : never;

function fixed<T>(length: number, write: (bytes: Buffer, value: T) => unknown, read: (bytes: Buffer) => T): Codec<T> {
  return {
    write(value, out) {
      const bytes = Buffer.alloc(length);
      write(bytes, value);
      out.push(bytes);
    },
    read: (reader) => read(reader.take(length)),
  };
}

export const int = fixed<number>(
  4,
  (bytes, value) => bytes.writeInt32BE(value),
  (bytes) => bytes.readInt32BE(),
);
export const uint = fixed<number>(
  4,
  (bytes, value) => bytes.writeUInt32BE(value),
  (bytes) => bytes.readUInt32BE(),
);
export const hyper = fixed<number>(
  8,
  (bytes, value) => bytes.writeBigInt64BE(BigInt(value)),
  (bytes) => Number(bytes.readBigInt64BE()),
);
export const uuid = fixed<string>(
  16,
  (bytes, value) => bytes.write(value.replaceAll('-', ''), 'hex'),
  (bytes) => bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-'),
);

export const double = fixed<number>(
  8,
  (bytes, value) => bytes.writeDoubleBE(value),
  (bytes) => bytes.readDoubleBE(),
);

export const opaque: Codec<Buffer> = {
  write(bytes, out) {
    uint.write(bytes.length, out);
    out.push(bytes, Buffer.alloc((4 - (bytes.length % 4)) % 4));
  },
  read: (reader) => reader.take(uint.read(reader)),
};

export const string: Codec<string> = {
  write: (value, out) => opaque.write(Buffer.from(value), out),
  read: (reader) => opaque.read(reader).toString(),
};

export function optional<T>(codec: Codec<T>): Codec<T | undefined> {
  return {
    write(value, out) {
      uint.write(value === undefined ? 0 : 1, out);
      if (value !== undefined) codec.write(value, out);
    },
    read: (reader) => (uint.read(reader) ? codec.read(reader) : undefined),
  };
}

export function list<T>(codec: Codec<T>): Codec<T[]> {
  return {
    write(values, out) {
      uint.write(values.length, out);
      for (const value of values) codec.write(value, out);
    },
    read(reader) {
      const length = uint.read(reader);
      if (length * 4 > reader.left) throw malformed('a list is longer than the reply');
      return Array.from({ length }, () => codec.read(reader));
    },
  };
}

export function struct<T extends object>(fields: { readonly [K in keyof T]: Codec<T[K]> }): Codec<T> {
  const keys = Object.keys(fields) as (keyof T)[];
  return {
    write(value, out) {
      for (const key of keys) fields[key].write(value[key], out);
    },
    read(reader) {
      const value = {} as T;
      for (const key of keys) value[key] = fields[key].read(reader);
      return value;
    },
  };
}

export const nothing: Codec<void> = { write() {}, read() {} };
