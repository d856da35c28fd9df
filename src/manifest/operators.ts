import { UserError } from '../support/errors.ts';
import { equal } from '../support/json.ts';
import { asNumber, isList, isMap, typeName, type Value } from './value.ts';

function arithmetic(operator: string, a: number, b: number, decimal: boolean): number | undefined {
  if ((operator === '/' || operator === '%') && b === 0) throw new UserError('division by zero', 'Check the divisor.');
  const whole = !decimal && Number.isInteger(a) && Number.isInteger(b);
  if (operator === '+') return a + b;
  if (operator === '-') return a - b;
  if (operator === '*') return a * b;
  if (operator === '/') return whole ? Math.trunc(a / b) : a / b;
  return operator === '%' ? a % b : undefined;
}

function compare<T extends number | string>(operator: string, a: T, b: T): boolean | undefined {
  if (operator === '<') return a < b;
  if (operator === '<=') return a <= b;
  if (operator === '>') return a > b;
  return operator === '>=' ? a >= b : undefined;
}

function same(a: Value, b: Value): boolean {
  return typeof a === 'number' || typeof b === 'number' ? asNumber(a) === asNumber(b) : equal(a, b);
}

/** Applies a binary operator to known values. Integers and decimals mix freely. */
export function operate(operator: string, a: Value, b: Value, decimal: boolean): Value {
  if (operator === '==') return same(a, b);
  if (operator === '!=') return !same(a, b);
  let result: Value | undefined;
  if (operator === 'in') {
    if (isList(b)) result = b.some((item) => same(a, item));
    else if (isMap(b)) result = Object.hasOwn(b, String(a));
    else if (typeof a === 'string' && typeof b === 'string') result = b.includes(a);
  } else if (operator === '+' && isList(a) && isList(b)) result = [...a, ...b];
  else if (typeof a === 'string' && typeof b === 'string' && !'-*/%'.includes(operator)) {
    result = operator === '+' ? a + b : compare(operator, a, b);
  } else {
    const [left, right] = [asNumber(a), asNumber(b)];
    if (left !== undefined && right !== undefined) {
      result = arithmetic(operator, left, right, decimal) ?? compare(operator, left, right);
    }
  }
  if (result !== undefined) return result;
  throw new UserError(
    `cannot use ${operator} on ${typeName(a)} and ${typeName(b)}`,
    'Convert one side, with string(…) or int(…).',
  );
}
