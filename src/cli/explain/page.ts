/** One topic of the reference, before it is laid out for a terminal or for docs/. Text may hold code in backticks. */
export interface Page {
  /** The topic, as it is typed after `vmctl explain`. */
  readonly name: string;
  readonly description: string;
  readonly sections: readonly Section[];
}

export interface Section {
  readonly title: string;
  readonly entries: readonly Entry[];
}

export interface Entry {
  readonly name: string;
  /** Short facts by their heading, such as the type and the default. */
  readonly facts: Readonly<Record<string, string>>;
  readonly description: string;
  readonly examples?: readonly string[];
}

const COLUMNS = 80;

function wrap(text: string, indent: string): string[] {
  const lines = text.match(new RegExp(`\\S.{0,${COLUMNS - indent.length - 1}}(?=\\s|$)|\\S+`, 'g')) ?? [];
  return lines.map((line) => indent + line);
}

export function toText({ name, description, sections }: Page): string {
  const entry = ({ name: label, facts, description: text, examples = [] }: Entry) => {
    const known = Object.entries(facts).filter(([, value]) => value);
    const labelled = known.map(([key, value]) =>
      key === 'Type' || value === 'required' ? value : `${key.toLowerCase()}: ${value}`,
    );
    return [
      `  ${label}${labelled.length > 0 ? `  (${labelled.join('; ').replaceAll('`', '')})` : ''}`,
      ...wrap(text, '      '),
      ...examples.map((example) => `      ${example}`),
    ];
  };
  const body = sections.flatMap(({ title, entries }) => ['', title, ...entries.flatMap(entry)]);
  return [name, ...wrap(description, '  '), ...body].join('\n');
}

function cell(text: string): string {
  const outsideCode = (part: string) => (part.startsWith('`') ? part : part.replace(/[<*]/g, '\\$&'));
  return text
    .replace(/`[^`]*`|[^`]+/g, outsideCode)
    .replaceAll('|', '\\|')
    .replaceAll('\n', ' ');
}

function table(entries: readonly Entry[]): string[] {
  const headings = [...new Set(entries.flatMap(({ facts }) => Object.keys(facts)))].filter((key) =>
    entries.some(({ facts }) => facts[key]),
  );
  const withExamples = entries.some(({ examples }) => examples);
  const row = (cells: readonly string[]) => `| ${cells.join(' | ')} |`;
  const head = ['Name', ...headings, 'Description', ...(withExamples ? ['Example'] : [])];
  const rows = entries.map(({ name, facts, description, examples }) =>
    row([
      ...[`\`${name}\``, ...headings.map((key) => facts[key] ?? ''), description].map(cell),
      ...(withExamples ? [(examples ?? []).map((example) => cell(`\`${example}\``)).join('<br>')] : []),
    ]),
  );
  return [row(head), row(head.map(() => '---')), ...rows];
}

export function toMarkdown({ name, description, sections }: Page, level = 1): string {
  const body = sections.flatMap(({ title, entries }) => [
    '',
    `${'#'.repeat(level + 1)} ${title}`,
    '',
    ...table(entries),
  ]);
  return [`${'#'.repeat(level)} ${name}`, '', description, ...body].join('\n');
}
