import { XMLParser } from 'fast-xml-parser';
import { HostError, UserError } from './errors.ts';
import { cached } from './json.ts';

/**
 * An XML element. It is mutable and keeps its children's order, so that an edit preserves what vmctl does not manage.
 */
export interface Element {
  name: string;
  attributes: Record<string, string>;
  children: Element[];
  text: string;
}

type Scalar = string | number | boolean;
type Content = Element | false | undefined | readonly Content[];

/** Undefined attributes and false or undefined children are left out. */
export function element(
  name: string,
  attributes: Readonly<Record<string, Scalar | undefined>> = {},
  ...content: readonly (Content | string | number)[]
): Element {
  const result: Element = { name, attributes: {}, children: [], text: '' };
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== undefined) result.attributes[key] = String(value);
  }
  const add = (item: Content | string | number): void => {
    if (typeof item === 'string' || typeof item === 'number') result.text += item;
    else if (item && 'name' in item) result.children.push(item);
    else if (item) item.forEach(add);
  };
  content.forEach(add);
  return result;
}

const stepsByPath = new Map<string, string[]>();

function collect(parent: Element, steps: readonly string[], depth: number, found: Element[]): void {
  for (const child of parent.children) {
    if (child.name !== steps[depth]) continue;
    if (depth === steps.length - 1) found.push(child);
    else collect(child, steps, depth + 1, found);
  }
}

/** Every element at a slash-separated path below `parent`. */
export function findAll(parent: Element | undefined, path: string): Element[] {
  const found: Element[] = [];
  const steps = cached(stepsByPath, path, () => path.split('/'));
  if (parent) collect(parent, steps, 0, found);
  return found;
}

export function find(parent: Element | undefined, path: string): Element | undefined {
  return findAll(parent, path)[0];
}

export function textAt(parent: Element | undefined, path: string): string | undefined {
  return find(parent, path)?.text;
}

export function attributeAt(parent: Element | undefined, path: string, attribute: string): string | undefined {
  return find(parent, path)?.attributes[attribute];
}

/** Replaces the children called `name`, at the position of the first one. */
export function setChildren(parent: Element, name: string, replacements: readonly Element[]): void {
  const at = parent.children.findIndex((child) => child.name === name);
  parent.children = parent.children.filter((child) => child.name !== name);
  parent.children.splice(at < 0 ? parent.children.length : at, 0, ...replacements);
}

export function fitsXml(text: string): boolean {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are the characters that XML cannot carry
  return !/[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]/.test(text);
}

function escapeText(text: string): string {
  if (!fitsXml(text)) {
    throw new UserError('a value holds a control character, which XML cannot carry', 'Remove it from the manifest.');
  }
  return text.replace(/[<>&"'\t\n\r]/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function serialise({ name, attributes, children, text }: Element): string {
  let head = name;
  for (const key in attributes) head += ` ${key}="${escapeText(attributes[key] ?? '')}"`;
  const body = escapeText(text) + children.map(serialise).join('');
  return body ? `<${head}>${body}</${name}>` : `<${head}/>`;
}

const NAMED_ENTITIES: Readonly<Record<string, string>> = { lt: '<', gt: '>', amp: '&', quot: '"', apos: "'" };

function unescapeText(text: string): string {
  if (!text.includes('&')) return text;
  return text.replace(/&(?:(lt|gt|amp|quot|apos)|#(x[\da-fA-F]{1,6}|\d{1,7}));/g, (whole, name?: string, code = '') => {
    if (name) return NAMED_ENTITIES[name] ?? whole;
    const point = Number(code.startsWith('x') ? `0${code}` : code);
    return point <= 0x10ffff ? String.fromCodePoint(point) : whole;
  });
}

const parser = new XMLParser({
  preserveOrder: true,
  ignoreAttributes: false,
  attributeNamePrefix: '',
  parseTagValue: false,
  trimValues: false,
  processEntities: false,
  ignoreDeclaration: true,
  ignorePiTags: true,
  cdataPropName: '#cdata',
  // Otherwise the parser builds a path string for every node, for callbacks that are not used here.
  jPath: false,
});

type Parsed = Record<string, unknown>;

function convert(name: string, nodes: readonly Parsed[], attributes: Record<string, string>): Element {
  const result: Element = { name, attributes, children: [], text: '' };
  for (const key in attributes) attributes[key] = unescapeText(attributes[key] ?? '');
  for (const node of nodes) {
    for (const key in node) {
      if (key === '#text') result.text += unescapeText(String(node[key]));
      else if (key === '#cdata') result.text += (node[key] as Parsed[])[0]?.['#text'] ?? '';
      else if (key !== ':@') {
        result.children.push(convert(key, node[key] as Parsed[], (node[':@'] ?? {}) as Record<string, string>));
      }
    }
  }
  if (result.children.length > 0) result.text = result.text.trim();
  return result;
}

export function parseXml(text: string): Element {
  let root: Element | undefined;
  try {
    root = convert('', parser.parse(text) as Parsed[], {}).children[0];
  } catch {
    // Reported below, like any other document without a root.
  }
  // The parser accepts a truncated document, so check that the root element is closed.
  const tail = text.trimEnd();
  const whole = root && (tail.endsWith(`</${root.name}>`) || (root.children.length === 0 && tail.endsWith('/>')));
  if (!root || !whole) throw new HostError('the host sent XML that is malformed or cut short', 'unknown');
  return root;
}
