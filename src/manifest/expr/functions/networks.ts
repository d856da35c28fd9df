import { formatAddress, formatSubnet, parseAddress, parseSubnet, type Subnet } from '../../../util/cidr.ts';
import type { Call, Topic } from './definition.ts';

function subnetOf(call: Call): Subnet {
  return parseSubnet(call.text(0)) ?? call.fail('this is not a subnet', 'Write it like 10.0.0.0/24.', call.text(0));
}

function host(call: Call): string {
  const { family, first, last } = subnetOf(call);
  const number = BigInt(call.integer(1));
  const value = number < 0n ? last + number + 1n : first + number;
  if (value >= first && value <= last) return formatAddress(family, value);
  const detail = `${call.text(0)} has ${last - first + 1n} addresses, and none is number ${number}`;
  return call.fail('the subnet is too small', 'Use a shorter prefix or a lower number.', detail);
}

function subnet(call: Call): string {
  const outer = subnetOf(call);
  const [bits, number] = [call.integer(1), BigInt(call.integer(2))];
  const prefix = outer.prefix + bits;
  const hostBits = (outer.family === 4 ? 32 : 128) - prefix;
  if (bits < 0 || hostBits < 0) call.fail('the prefix cannot grow by that', 'Add fewer bits.', `/${prefix}`);
  const first = outer.first + (number << BigInt(hostBits));
  if (number >= 0n && first <= outer.last) return formatSubnet({ ...outer, prefix, first });
  const detail = `${bits} bits number subnets from 0 to ${2n ** BigInt(bits) - 1n}, not ${number}`;
  return call.fail('there is no such subnet', 'Add more bits, or use a lower number.', detail);
}

function includes(call: Call): boolean {
  const outer = subnetOf(call);
  const address = parseAddress(call.text(1));
  const inner = address ? { ...address, first: address.value, last: address.value } : parseSubnet(call.text(1));
  if (!inner) return call.fail('this is no address or subnet', 'Write it like 10.0.0.5.', call.text(1));
  return inner.family === outer.family && inner.first >= outer.first && inner.last <= outer.last;
}

export const networks: Topic = {
  title: 'Networks',
  functions: {
    cidrhost: {
      parameters: 'subnet, number',
      description: 'An address of a subnet by its number. -1 is the last.',
      examples: [
        ['cidrhost("10.0.0.0/23", 300)', '10.0.1.44'],
        ['cidrhost("fd00::/64", 16)', 'fd00::10'],
        ['cidrhost("10.0.0.0/24", -2)', '10.0.0.254'],
      ],
      call: host,
    },
    cidrsubnet: {
      parameters: 'subnet, bits, number',
      description: 'One of the subnets that a prefix longer by `bits` gives.',
      examples: [
        ['cidrsubnet("10.0.0.0/16", 8, 3)', '10.0.3.0/24'],
        ['cidrsubnet("fd00::/48", 16, 255)', 'fd00:0:0:ff::/64'],
      ],
      call: subnet,
    },
    cidrnetmask: {
      parameters: 'subnet',
      description: 'The mask of a subnet.',
      examples: [['cidrnetmask("10.0.0.0/20")', '255.255.240.0']],
      call: (call) => {
        const { family, first, last } = subnetOf(call);
        return formatAddress(family, (1n << (family === 4 ? 32n : 128n)) - 1n - (last - first));
      },
    },
    cidrprefix: {
      parameters: 'subnet',
      description: 'The length of its prefix.',
      examples: [['cidrprefix("10.0.0.0/20")', 20]],
      call: (call) => subnetOf(call).prefix,
    },
    cidrcontains: {
      parameters: 'subnet, other',
      description: 'Whether an address or a subnet lies inside.',
      examples: [['cidrcontains("10.0.0.0/24", "10.0.1.1")', false]],
      call: includes,
    },
  },
};
