import { createHash } from 'node:crypto';
import { toJson, toYaml } from '../../../model/data-text.ts';
import { ManifestError } from '../../../model/diagnostic.ts';
import { positionOf } from '../../../model/source-location.ts';
import type { Value } from '../../../model/value.ts';
import { messageOf } from '../../../util/errors.ts';
import { readData } from '../../yaml/data.ts';
import type { Call, LanguageFunction, Topic } from './definition.ts';

function fromYaml(call: Call): Value {
  try {
    return readData({ path: '', name: 'the text', text: call.text(0) });
  } catch (error) {
    if (!(error instanceof ManifestError)) throw error;
    const where = error.place ? ` at its line ${positionOf(error.place).line}` : '';
    return call.fail(`the text is not valid YAML${where}`, 'Check its indentation and quotes.', error.message);
  }
}

function fromJson(call: Call): Value {
  const text = call.text(0);
  try {
    return JSON.parse(text) as Value;
  } catch (error) {
    return call.fail('the text is not valid JSON', 'Check its commas and quotes.', messageOf(error));
  }
}

function fromBase64(call: Call): string {
  const text = call.text(0).replace(/\s/g, '');
  if (!/^[\w+/-]*={0,2}$/.test(text) || text.length % 4 === 1) call.fail('this is not base64', 'Check its source.');
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(Buffer.from(text, 'base64'));
  } catch {
    return call.fail('the bytes are not UTF-8 text', 'Pass bytes on in base64.');
  }
}

function hash(algorithm: string, title: string, start: string): LanguageFunction {
  return {
    parameters: 'text',
    description: `The ${title} of the text, in hex.`,
    examples: [[`${algorithm}("abc").substring(0, 8)`, start]],
    call: (call) => createHash(algorithm).update(call.text(0)).digest('hex'),
  };
}

export const encodings: Topic = {
  title: 'Encodings and hashes',
  functions: {
    jsonencode: {
      parameters: 'value, indent?',
      description: 'As JSON. This is also the safe way to put any value on one line of a YAML template.',
      examples: [['jsonencode({"a": [1, "no"]})', '{"a":[1,"no"]}']],
      call: (call) => toJson(call.value(0), call.has(1) ? call.integer(1) : 0),
    },
    jsondecode: {
      parameters: 'text',
      description: 'The value that JSON text stands for.',
      examples: [[`jsondecode('{"a": 1}').a`, 1]],
      call: fromJson,
    },
    yamlencode: {
      parameters: 'value',
      description: 'As YAML in which text stays text, also for a YAML 1.1 reader such as cloud-init.',
      examples: [['yamlencode({"name": "web", "country": "no"})', 'name: web\ncountry: "no"\n']],
      call: (call) => toYaml(call.value(0)),
    },
    yamldecode: {
      parameters: 'text',
      description: 'The value that YAML text stands for, read as manifests are but without expressions.',
      examples: [['yamldecode("{a: [1, 22.10]}")', { a: [1, '22.10'] }]],
      call: fromYaml,
    },
    base64encode: {
      parameters: 'text',
      description: 'The UTF-8 of the text, in base64.',
      examples: [['base64encode("héllo")', 'aMOpbGxv']],
      call: (call) => Buffer.from(call.text(0)).toString('base64'),
    },
    base64decode: {
      parameters: 'text',
      description: 'The text that base64 stands for.',
      examples: [['base64decode("aMOpbGxv")', 'héllo']],
      call: fromBase64,
    },
    urlencode: {
      parameters: 'text',
      description: 'Escaped for use as one part of a URL.',
      examples: [['urlencode("a b&c")', 'a%20b%26c']],
      call: (call) => encodeURIComponent(Buffer.from(call.text(0)).toString()),
    },
    shellquote: {
      parameters: 'text',
      description: 'Quoted as one word of a POSIX shell.',
      examples: [['shellquote("a $b")', "'a $b'"]],
      call: (call) => `'${call.text(0).replaceAll("'", `'\\''`)}'`,
    },
    md5: hash('md5', 'MD5', '90015098'),
    sha1: hash('sha1', 'SHA-1', 'a9993e36'),
    sha256: hash('sha256', 'SHA-256', 'ba7816bf'),
    sha512: hash('sha512', 'SHA-512', 'ddaf35a1'),
  },
};
