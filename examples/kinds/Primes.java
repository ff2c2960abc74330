/** Counts the primes below its argument. */
public class Primes {
    public static void main(String[] words) {
        boolean[] isComposite = new boolean[Integer.parseInt(words[0])];
        int count = 0;
        for (int number = 2; number < isComposite.length; number++) {
            if (isComposite[number]) continue;
            count++;
            for (long each = (long) number * number; each < isComposite.length; each += number)
                isComposite[(int) each] = true;
        }
        System.out.println(count + " primes, in a heap of " + (Runtime.getRuntime().maxMemory() >> 20) + "M");
    }
}
