import {
  type CreateNodeOptions,
  Document,
  Scalar,
  type SchemaOptions,
  stringify,
  type ToStringOptions,
  visit,
} from 'yaml';
import { isPrintable, printable } from '../util/printable.ts';
import { asBoolean } from './value.ts';

/** Characters that JSON leaves unescaped, but that YAML 1.1 treats as line breaks or forbids. */
const UNSAFE_IN_YAML = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

export function toJson(value: unknown, indent = 0): string {
  const escaped = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return JSON.stringify(value, null, indent).replace(UNSAFE_IN_YAML, escaped);
}

/**
 * cloud-init reads YAML 1.1, where `no`, `0644` and `1:30` are not strings. A string is quoted unless both YAML 1.1 and
 * 1.2 read it as one.
 */
export function toYaml(value: unknown, sortMapEntries = false): string {
  const isBare = (text: string) =>
    /^[A-Za-z_/][\w./-]*$/.test(text) && asBoolean(text) === undefined && !/^(y|n|null|e-?\d*|_[\d_.]*)$/i.test(text);
  const text = {
    tag: 'tag:yaml.org,2002:str',
    default: true,
    identify: (item: unknown) => typeof item === 'string',
    resolve: (source: string) => source,
    stringify: ({ value: item }: { value: unknown }) => (isBare(String(item)) ? String(item) : toJson(String(item))),
  };
  return stringify(value, { customTags: (tags) => [text, ...tags], aliasDuplicateObjects: false, sortMapEntries });
}

/** YAML for a command to print. Text with unprintable characters is escaped in double quotes, so it reads back the same. */
export function toPrintableYaml(value: unknown, options?: CreateNodeOptions & SchemaOptions & ToStringOptions): string {
  const document = new Document(value, options);
  visit(document, {
    Scalar(_, node) {
      if (typeof node.value === 'string' && !isPrintable(node.value)) node.type = Scalar.QUOTE_DOUBLE;
    },
  });
  return printable(document.toString(options));
}
