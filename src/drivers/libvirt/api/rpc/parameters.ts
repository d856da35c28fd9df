/** libvirt's typed parameters: a list of names with values, in which a name may be repeated. */
import { type Codec, double, hyper, int, list, malformed, string, uint } from './xdr.ts';

export type Parameter = readonly [name: string, value: string | number];

const STRING = 7;
const BY_TYPE: Readonly<Record<number, Pick<Codec<string | number>, 'read'>>> = {
  1: int,
  2: uint,
  3: hyper,
  4: hyper,
  5: double,
  6: int,
  [STRING]: string,
};

/** vmctl sends only strings. */
export const parameters = list<Parameter>({
  write([name, value], out) {
    string.write(name, out);
    int.write(STRING, out);
    string.write(String(value), out);
  },
  read(reader) {
    const name = string.read(reader);
    const codec = BY_TYPE[int.read(reader)];
    if (!codec) throw malformed(`the parameter "${name}" has an unknown type`);
    return [name, codec.read(reader)];
  },
});
